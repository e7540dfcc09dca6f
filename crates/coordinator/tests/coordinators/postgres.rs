//! The coordinator on the server that `scripts/with-postgres` has started.

use std::process::Command;

use lakelatch_coordinator::ErrorKind::{Fatal, Retryable, Unknown};
use lakelatch_coordinator::{Registration, conformance};
use tokio::sync::RwLock;
use tokio_postgres::{Client, Config, NoTls};

use crate::support::{Coordinator, assert_fails, assert_too_new, commit, latest, open, register};

/// The test that kills the server has it to itself.
static SERVER: RwLock<()> = RwLock::const_new(());

fn variable(name: &str) -> String {
    std::env::var(format!("LAKELATCH_TEST_POSTGRES_{name}")).expect("use scripts/with-postgres")
}

async fn administer(url: &str) -> Client {
    let mut config: Config = url.parse().unwrap();
    let (client, connection) = config.password(variable("PASSWORD")).connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// The URL of a new database.
async fn database(name: &str) -> String {
    let (url, name) = (variable("URL"), format!("{name}_{}", std::process::id()));
    administer(&url).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

fn client(url: &str, timeout: &str) -> Coordinator {
    open(url, &[("password", &variable("PASSWORD")), ("timeout", timeout)])
}

async fn control(action: &'static str) {
    let run = move || Command::new(variable("CONTROL")).arg(action).status().unwrap();
    assert!(tokio::task::spawn_blocking(run).await.unwrap().success());
}

/// Returns once one of our statements waits for a lock.
async fn until_blocked(url: &str) -> Client {
    let watcher = administer(url).await;
    let blocked = "SELECT 1 FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event_type = 'Lock'";
    while watcher.query(blocked, &[]).await.unwrap().is_empty() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    watcher
}

#[tokio::test]
async fn it_conforms_whatever_the_default_isolation() {
    let _shared = SERVER.read().await;
    let url = database("conforms").await;
    let name = url.rsplit_once('/').unwrap().1;
    let strict = format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable");
    administer(&url).await.batch_execute(&strict).await.unwrap();
    conformance::run(|| client(&url, "300"), &*client(&variable("URL"), "300")).await;
}

#[tokio::test]
async fn a_commit_outlives_a_kill_and_so_does_the_client() {
    let _alone = SERVER.write().await;
    let url = database("killed").await;
    let (patient, hasty) = (client(&url, "300"), client(&url, "0.2"));
    let table = register(&patient).await.unwrap();
    commit(&patient, &table, 2).await.unwrap();

    control("kill").await;
    let refused = commit(&hasty, &table, 3).await;
    let (waited, ()) = tokio::join!(latest(&patient, &table), control("start"));
    assert_fails(refused, Retryable, "cannot reach the coordinator");
    assert_eq!(waited.unwrap(), Some(2));
    commit(&patient, &table, 3).await.unwrap();
}

#[tokio::test]
async fn a_cancelled_statement_is_retryable_and_a_cut_session_is_unknown() {
    let _shared = SERVER.read().await;
    let url = database("cut").await;
    let coordinator = client(&url, "300");
    let table = register(&coordinator).await.unwrap();
    let holder = administer(&url).await;
    holder.batch_execute("BEGIN; LOCK lakelatch_tables").await.unwrap();
    for (how, kind) in [("cancel", Retryable), ("terminate", Unknown)] {
        let stop = format!(
            "SELECT pg_{how}_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'lakelatch'"
        );
        let stop = async { until_blocked(&url).await.batch_execute(&stop).await.unwrap() };
        assert_fails(tokio::join!(commit(&coordinator, &table, 2), stop).0, kind, "coordinator");
    }
    assert!(commit(&client(&url, "0.5"), &table, 3).await.is_err_and(|it| it.kind() != Fatal));
    holder.batch_execute("ROLLBACK").await.unwrap();
    commit(&coordinator, &table, 2).await.unwrap();
}

#[tokio::test]
async fn a_server_that_never_answers_times_out() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://ann@{}/lake", silent.local_addr().unwrap());
    assert_fails(register(&client(&url, "0.2")).await, Retryable, "timed out");
}

#[tokio::test]
async fn a_newer_schema_and_a_wiped_database_are_refused() {
    let _shared = SERVER.read().await;
    let url = database("wiped").await;
    let (old, new) = (client(&url, "300"), || client(&url, "300"));
    let (table, admin) = (register(&old).await.unwrap(), administer(&url).await);
    commit(&old, &table, 2).await.unwrap();
    for upgrade in ["UPDATE lakelatch_schema SET version = 2", "DROP TABLE lakelatch_commits"] {
        admin.batch_execute(upgrade).await.unwrap();
        assert_too_new(&old, &table).await;
        assert_too_new(&new(), &table).await;
    }
    let state = "SELECT latest, backfilled, (SELECT count(*) FROM lakelatch_pins)
                 FROM lakelatch_tables";
    let state = admin.query_one(state, &[]).await.unwrap();
    assert_eq!([0, 1, 2].map(|column| state.get::<_, i64>(column)), [2, 1, 0]);
    admin.batch_execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await.unwrap();
    for coordinator in [old, new()] {
        assert_fails(commit(&coordinator, &table, 2).await, Fatal, "replaced");
    }
}

/// Makes a user who may create tables only in a schema of the same name, and gives that name.
async fn user(admin: &Client, name: &str) -> String {
    let (name, password) = (format!("{name}_{}", std::process::id()), variable("PASSWORD"));
    let create =
        format!("CREATE USER {name} PASSWORD '{password}'; CREATE SCHEMA AUTHORIZATION {name}");
    admin.batch_execute(&create).await.unwrap();
    name
}

fn client_as(url: &str, user: &str) -> Coordinator {
    open(url, &[("user", user), ("password", &variable("PASSWORD")), ("timeout", "300")])
}

async fn grant(admin: &Client, schema: &str, user: &str) {
    let grant = format!(
        "GRANT USAGE ON SCHEMA {schema} TO {user};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {user}"
    );
    admin.batch_execute(&grant).await.unwrap();
}

#[tokio::test]
async fn every_user_finds_a_table_whatever_the_search_path() {
    let _shared = SERVER.read().await;
    let url = database("users").await;
    let admin = administer(&url).await;
    let (ann, bob, eve) =
        (user(&admin, "ann").await, user(&admin, "bob").await, user(&admin, "eve").await);
    let [anns, bobs, eves] = [&ann, &bob, &eve].map(|name| client_as(&url, name));
    let table = register(&anns).await.unwrap();
    commit(&anns, &table, 2).await.unwrap();
    let assert_closed = async || {
        let refused = latest(&bobs, &table).await;
        assert!(!format!("{refused:?}").contains("--force"));
        assert_fails(refused, Fatal, &format!("{ann:?}, which this user may not read"));
    };
    assert_closed().await;
    // Bob gets tables of his own, which do not hide Ann's.
    let own = register(&bobs).await.unwrap();
    assert_closed().await;
    grant(&admin, &ann, &bob).await;
    commit(&bobs, &table, 3).await.unwrap();
    commit(&bobs, &own, 2).await.unwrap();
    assert_eq!(latest(&anns, &table).await.unwrap(), Some(3));

    // Eve may write to Ann's tables, so she makes none.
    grant(&admin, &ann, &eve).await;
    let hers = eves.register_table(&Registration::new("/lake/other", 0, "first")).await;
    let count = "SELECT count(*) FROM pg_tables WHERE tablename = 'lakelatch_tables'";
    assert_eq!((hers.is_ok(), admin.query_one(count, &[]).await.unwrap().get(0)), (true, 2_i64));

    admin.batch_execute(&format!("ALTER SCHEMA {ann} RENAME TO moved")).await.unwrap();
    commit(&bobs, &table, 4).await.unwrap();
}

#[tokio::test]
async fn a_named_schema_is_made_and_no_other_is_taken_for_it() {
    let _shared = SERVER.read().await;
    let url = database("named").await + "?schema=a%20%22b%22%3B$1";
    let other = client(&variable("URL"), "300");
    conformance::run(|| client(&url, "300"), &*other).await;
    let table = register(&client(&url, "300")).await.unwrap();
    commit(&client(&url, "300"), &table, 2).await.unwrap();
    let admin = administer(url.split_once('?').unwrap().0).await;
    admin.batch_execute(r#"ALTER SCHEMA "a ""b"";$1" RENAME TO moved"#).await.unwrap();
    let refused = latest(&client(&url, "300"), &table).await;
    assert!(!format!("{refused:?}").contains("--force"));
    assert_fails(refused, Fatal, "knows this table in the schema \"moved\"");
    let told = open(&url, &[("password", &variable("PASSWORD")), ("schema", "moved")]);
    assert_eq!(latest(&told, &table).await.unwrap(), Some(2));
}

#[tokio::test]
async fn no_commit_is_acknowledged_without_the_synchronous_standby() {
    let _alone = SERVER.write().await;
    let url = database("standby").await;
    let (admin, name) = (administer(&url).await, url.rsplit_once('/').unwrap().1);
    // Nothing tells when a mere reload has reached every process.
    let restart = async || {
        control("kill").await;
        control("start").await;
    };
    let table = register(&client(&url, "300")).await.unwrap();
    let local = format!("ALTER DATABASE {name} SET synchronous_commit = local");
    admin.batch_execute(&format!("SET synchronous_commit = on; {local}")).await.unwrap();
    admin.batch_execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'").await.unwrap();
    restart().await;
    let unconfirmed = commit(&client(&url, "1"), &table, 2).await;
    let reset = "ALTER SYSTEM RESET synchronous_standby_names";
    administer(&url).await.batch_execute(reset).await.unwrap();
    restart().await;
    assert_fails(unconfirmed, Unknown, "gave no answer");
}

#[tokio::test]
async fn a_password_comes_from_the_url_or_the_settings_and_is_never_shown() {
    let _shared = SERVER.read().await;
    let url = database("login").await;
    let with = |password: &str| url.replace('@', &format!(":{password}@"));
    register(&open(&with(&variable("PASSWORD")), &[("timeout", "300")])).await.unwrap();
    let error = register(&open(&with("wrong-s3cret"), &[("timeout", "300")])).await.unwrap_err();
    assert!(!format!("{error:?}").contains("s3cret"));
    assert_fails(Err::<(), _>(error), Fatal, "password authentication failed");
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises() {
    let _shared = SERVER.read().await;
    let (url, root) = (database("tls").await, variable("ROOT_CERT"));
    let (admin, stranger) = (administer(&url).await, root.replace("root.crt", "stranger.crt"));
    // The same server, under a name that its certificate lacks.
    let renamed = url.replace("127.0.0.1", "localhost");
    let accepted = [
        (format!("{url}?sslmode=disable"), false),
        (url.clone(), true),
        (format!("{url}?sslmode=require"), true),
        (format!("{renamed}?sslmode=verify-ca&sslrootcert={root}"), true),
        (format!("{url}?sslmode=verify-full&sslrootcert={root}"), true),
    ];
    let newest = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                  WHERE datname = current_database() ORDER BY backend_start DESC LIMIT 1";
    for (url, is_encrypted) in accepted {
        let coordinator = client(&url, "300");
        register(&coordinator).await.unwrap();
        let found: bool = admin.query_one(newest, &[]).await.unwrap().get(0);
        assert_eq!(found, is_encrypted, "{url}");
    }
    let refused = [
        format!("{renamed}?sslmode=verify-full&sslrootcert={root}"),
        format!("{url}?sslmode=verify-ca&sslrootcert={stranger}"),
        format!("{url}?sslmode=require&sslrootcert={stranger}"),
        format!("{url}?sslmode=verify-full&sslrootcert=system"),
        format!("{url}?sslmode=verify-full&sslrootcert={root}.absent"),
    ];
    for url in refused {
        assert_fails(register(&client(&url, "300")).await, Fatal, "certificate");
    }
}

/// The file is a dump of a database in which the command had registered a table, and made two commits
/// of the job "march". It is never rewritten.
#[tokio::test]
async fn a_frozen_database_goes_on() {
    let _shared = SERVER.read().await;
    let url = database("frozen").await;
    let owner = administer(&url).await;
    owner.batch_execute(include_str!("../frozen/1/postgres.sql")).await.unwrap();
    let stored = owner.query_one("SELECT id, location FROM public.lakelatch_tables", &[]);
    let (stored, coordinator) = (stored.await.unwrap(), client(&url, "300"));
    let mut table = register(&coordinator).await.unwrap();
    table.config.insert("table_id".into(), stored.get(0));
    table.location = stored.get(1);

    let found = coordinator.get_commits(&table, None, None).await.unwrap();
    assert_eq!(Vec::from_iter(found.commits.iter().map(|it| it.version)), [2, 3]);
    assert!(found.commits.iter().all(|it| it.content.starts_with(b"{")));
    assert!(commit(&coordinator, &table, 3).await.is_err());
    commit(&coordinator, &table, 4).await.unwrap();
    let pin = owner.query_one("SELECT job FROM public.lakelatch_pins", &[]).await.unwrap();
    let job: &str = pin.get(0);
    assert_eq!(coordinator.decide_pin(&table, "march", 0, "another").await.unwrap(), job);
}
