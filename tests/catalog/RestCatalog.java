import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetSocketAddress;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.Executors;
import org.apache.iceberg.Files;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.*;
import org.apache.iceberg.io.FileIO;
import org.apache.iceberg.io.InputFile;
import org.apache.iceberg.io.OutputFile;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.RESTCatalogProperties.SnapshotMode;
import org.apache.iceberg.rest.RESTRequest;
import org.apache.iceberg.rest.RESTSerializers;
import org.apache.iceberg.rest.requests.*;
import org.apache.iceberg.rest.responses.*;

/**
 * Serves Iceberg's own catalog code on loopback, which its test fixture cannot be told to do. It takes
 * a SQLite file and a warehouse on local disk, and prints its port. Only the routing is ours.
 */
public class RestCatalog {
    private static final ObjectMapper JSON = new ObjectMapper()
            .setVisibility(PropertyAccessor.FIELD, Visibility.ANY)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);
    private static final Map<Class<?>, Integer> STATUSES = Map.of(
            IllegalArgumentException.class, 400,
            ValidationException.class, 400,
            JsonProcessingException.class, 400,
            NoSuchTableException.class, 404,
            NoSuchNamespaceException.class, 404,
            NotFoundException.class, 404,
            UnsupportedOperationException.class, 406,
            AlreadyExistsException.class, 409,
            CommitFailedException.class, 409,
            NamespaceNotEmptyException.class, 409);
    private static final JdbcCatalog CATALOG = new JdbcCatalog(properties -> new LocalFiles(), null, true);

    public static void main(String[] arguments) throws IOException {
        RESTSerializers.registerAll(JSON);
        CATALOG.initialize("default", Map.of(
                "uri", "jdbc:sqlite:" + arguments[0] + "?busy_timeout=30000",
                "warehouse", arguments[1],
                "clients", "1",
                "jdbc.strict-mode", "true"));
        // Otherwise each reply's body waits 40 ms for the acknowledgement of its head.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 256);
        server.setExecutor(Executors.newCachedThreadPool());
        server.createContext("/v1/", RestCatalog::serve);
        server.start();
        System.out.println(server.getAddress().getPort());
    }

    private static void serve(HttpExchange exchange) throws IOException {
        Object reply;
        int status;
        try {
            reply = route(exchange, exchange.getRequestBody().readAllBytes());
            status = reply == null ? 204 : 200;
        } catch (RuntimeException | JsonProcessingException error) {
            status = STATUSES.entrySet().stream().filter(entry -> entry.getKey().isInstance(error))
                    .map(Map.Entry::getValue).findAny().orElse(500);
            reply = ErrorResponse.builder().responseCode(status)
                    .withType(error.getClass().getSimpleName()).withMessage(String.valueOf(error.getMessage())).build();
        }
        if (reply instanceof LoadTableResponse table && table.metadataLocation() != null) {
            String tag = "\"" + UUID.nameUUIDFromBytes(table.metadataLocation().getBytes(StandardCharsets.UTF_8)) + "\"";
            exchange.getResponseHeaders().set("ETag", tag);
            status = tag.equals(exchange.getRequestHeaders().getFirst("If-None-Match")) ? 304 : status;
        }
        try (exchange) {
            if (reply == null || status == 304 || exchange.getRequestMethod().equals("HEAD")) {
                exchange.sendResponseHeaders(status, -1);
                return;
            }
            byte[] body = JSON.writeValueAsBytes(reply);
            exchange.getResponseHeaders().set("Content-Type", "application/json");
            exchange.sendResponseHeaders(status, body.length);
            exchange.getResponseBody().write(body);
        }
    }

    /** Returns the reply's body, or null if it has none. */
    private static Object route(HttpExchange exchange, byte[] body) throws IOException {
        String[] path = exchange.getRequestURI().getRawPath().substring("/v1/".length()).split("/");
        Map<String, String> query = new HashMap<>();
        for (String pair : Objects.toString(exchange.getRequestURI().getRawQuery(), "").split("&")) {
            String[] parts = pair.split("=", 2);
            query.put(parts[0], parts.length > 1 ? decode(parts[1]) : "");
        }
        Namespace namespace = null;
        TableIdentifier table = null;
        if (path[0].equals("namespaces") && path.length > 1) {
            namespace = namespace(decode(path[1]));
            path[1] = "*";
        }
        if (namespace != null && path.length > 3) {
            table = TableIdentifier.of(namespace, decode(path[3]));
            path[3] = "*";
        }
        String route = exchange.getRequestMethod() + " " + String.join("/", path);
        switch (route) {
            case "GET config":
                return ConfigResponse.builder().build();
            case "GET namespaces":
                return CatalogHandlers.listNamespaces(CATALOG, namespace(query.getOrDefault("parent", "")));
            case "POST namespaces":
                return CatalogHandlers.createNamespace(CATALOG, parse(body, CreateNamespaceRequest.class));
            case "GET namespaces/*", "HEAD namespaces/*":
                return CatalogHandlers.loadNamespace(CATALOG, namespace);
            case "GET namespaces/*/tables":
                return query.containsKey("pageSize")
                        ? CatalogHandlers.listTables(CATALOG, namespace, query.get("pageToken"), query.get("pageSize"))
                        : CatalogHandlers.listTables(CATALOG, namespace);
            case "POST namespaces/*/tables":
                CreateTableRequest request = parse(body, CreateTableRequest.class);
                return request.stageCreate()
                        ? CatalogHandlers.stageTableCreate(CATALOG, namespace, request)
                        : CatalogHandlers.createTable(CATALOG, namespace, request);
            case "POST namespaces/*/register":
                return CatalogHandlers.registerTable(CATALOG, namespace, parse(body, RegisterTableRequest.class));
            case "GET namespaces/*/tables/*", "HEAD namespaces/*/tables/*":
                return CatalogHandlers.loadTable(CATALOG, table, SnapshotMode.ALL);
            case "POST namespaces/*/tables/*":
                return CatalogHandlers.updateTable(CATALOG, table, parse(body, UpdateTableRequest.class));
            case "DELETE namespaces/*":
                CatalogHandlers.dropNamespace(CATALOG, namespace);
                return null;
            case "DELETE namespaces/*/tables/*":
                if (Boolean.parseBoolean(query.get("purgeRequested"))) {
                    CatalogHandlers.purgeTable(CATALOG, table);
                } else {
                    CatalogHandlers.dropTable(CATALOG, table);
                }
                return null;
            case "POST tables/rename":
                CatalogHandlers.renameTable(CATALOG, parse(body, RenameTableRequest.class));
                return null;
            case "POST namespaces/*/tables/*/metrics":
                return null;
            default:
                throw new UnsupportedOperationException("this catalog has no route " + route);
        }
    }

    private static <T extends RESTRequest> T parse(byte[] body, Class<T> type) throws IOException {
        T request = JSON.readValue(body, type);
        request.validate();
        return request;
    }

    private static String decode(String text) {
        return URLDecoder.decode(text, StandardCharsets.UTF_8);
    }

    private static Namespace namespace(String levels) {
        return levels.isEmpty() ? Namespace.empty() : Namespace.of(levels.split("\u001f"));
    }

    /** Iceberg's own way to local files needs Hadoop. */
    private static class LocalFiles implements FileIO {
        private static File file(String location) {
            return new File(location.replaceFirst("^file:/*", "/"));
        }

        @Override
        public InputFile newInputFile(String location) {
            return located(InputFile.class, Files.localInput(file(location)), location);
        }

        @Override
        public OutputFile newOutputFile(String location) {
            file(location).getParentFile().mkdirs();
            return located(OutputFile.class, Files.localOutput(file(location)), location);
        }

        @Override
        public void deleteFile(String location) {
            file(location).delete();
        }

        @Override
        public Map<String, String> properties() {
            return Map.of();
        }

        /** The same file, but with its scheme, which the catalog must store and compare. */
        private static <T> T located(Class<T> type, T file, String location) {
            return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, (proxy, method, values) -> {
                try {
                    return method.getName().equals("location") ? location : method.invoke(file, values);
                } catch (InvocationTargetException error) {
                    throw error.getCause();
                }
            }));
        }
    }
}
