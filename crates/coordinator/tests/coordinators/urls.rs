//! What a table stores of a URL, and what is refused. Nothing here connects.

use lakelatch_coordinator::{ErrorKind, Settings, connect};

use crate::support::{assert_fails, open};

#[test]
fn a_stored_url_has_no_password_and_leads_to_itself() {
    let cases = [
        ("postgresql://ann:s3cret@db.invalid/lake", "postgres://ann@db.invalid:5432/lake"),
        ("postgres://db.invalid:1/lake?password=s3cret", "postgres://db.invalid:1/lake"),
        ("postgres://a%40b:s3cret%2F@[::1]/a%20b", "postgres://a%40b@[::1]:5432/a%20b"),
        ("postgres://db.invalid:1/lake?schema=a%26b", "postgres://db.invalid:1/lake?schema=a%26b"),
        ("postgres:///lake?host=/run/pg&user=ann", "postgres://ann@%2Frun%2Fpg:5432/lake"),
        (
            "postgres://db.invalid/lake?sslrootcert=/a%26b.pem&sslmode=verify-full",
            "postgres://db.invalid:5432/lake?sslmode=verify-full&sslrootcert=/a%26b.pem",
        ),
    ];
    for (given, stored) in cases {
        let coordinator = open(given, &[("password", "s3cret")]);
        assert_eq!(coordinator.url(), stored);
        assert!(coordinator.semantic_equals(&*open(stored, &[])));
        assert!(!format!("{coordinator:?}").contains("s3cret"));
    }
    let settings = Settings::default().with("password", "s3cret").unwrap();
    assert!(!format!("{settings:?}").contains("s3cret"));
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    let urls = [
        "",
        "s3cret",
        "ann:s3cret@db.invalid/lake",
        "mysql://ann:s3cret@db.invalid/lake",
        "postgres:s3cret",
        "postgres://ann:s3cret@db.invalid",
        "postgres://ann:s3cret/x@db.invalid/lake",
        "postgres://ann:12/s3cret@db.invalid/lake",
        "postgres://ann:12#s3cret@db.invalid/lake",
        "postgres://ann:12?s3cret@db.invalid/lake",
        "postgres://db.invalid/lake?sslpassword=s3cret",
        "postgres://db.invalid/lake?sslmode=s3cret",
        "postgres:///lake?password=s3cret",
        "sqlite:",
        "sqlite::memory:",
        "sqlite:.",
    ];
    for url in urls {
        let error = connect(url, &Settings::default()).unwrap_err();
        assert!(!format!("{error:?}").contains("s3cret"), "{error}");
    }
    for timeout in ["0", "-1", "NaN", "1e30", "soon"] {
        assert_fails(Settings::default().with("timeout", timeout), ErrorKind::Fatal, "seconds");
    }
    assert_fails(Settings::default().with("pasword", "x"), ErrorKind::Fatal, "pasword");
}

#[test]
fn a_sqlite_path_is_stored_for_any_working_folder() {
    let here = std::env::current_dir().unwrap().canonicalize().unwrap();
    let stored = format!("sqlite:{}/commits.db", here.display());
    let absolute = format!("sqlite://{}/commits.db", here.display());
    for given in ["sqlite:commits.db", "sqlite:src/../commits.db", &absolute, &stored] {
        assert_eq!(open(given, &[]).url(), stored);
    }
}
