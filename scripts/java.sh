# Puts Java and Maven on PATH, and installs them into .tools/ if need be. Source it at the root.
if ! command -v mvn >/dev/null || ! command -v javac >/dev/null; then
    java=$PWD/.tools/java
    if [ ! -x "$java/bin/mvn" ]; then
        installer=$(command -v micromamba || command -v conda) || {
            echo "install Java 17 and Maven, or micromamba or conda" >&2
            exit 1
        }
        "$installer" create --yes --quiet --prefix "$java" \
            --override-channels --channel conda-forge openjdk=17 maven >&2
    fi
    export JAVA_HOME=$java/lib/jvm PATH=$java/bin:$PATH
fi
