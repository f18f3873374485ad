//! Where connection strings come from.

use holdfast::unit_of_work::{ConnectionSource, DatabaseErrorKind};

fn entry_in(content: impl AsRef<[u8]>) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    ConnectionSource::settings(file.path(), "orders")
        .resolve()
        .map_err(|error| {
            assert_eq!(error.kind(), DatabaseErrorKind::Configuration);
            assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
            error.to_string()
        })
}

#[test]
fn a_string_a_closure_and_a_variable_are_sources() {
    assert_eq!(ConnectionSource::from("a.db").resolve().unwrap(), "a.db");
    assert_eq!(
        ConnectionSource::from_fn(|| Ok("b.db".into()))
            .resolve()
            .unwrap(),
        "b.db"
    );
    assert_eq!(
        ConnectionSource::env("PATH").resolve().ok(),
        std::env::var("PATH").ok()
    );
    assert!(!format!("{:?}", ConnectionSource::from("password=hunter2")).contains("hunter2"));
}

#[test]
fn a_source_that_gives_nothing_names_itself_and_the_cause() {
    for (source, words) in [
        (
            ConnectionSource::env("HOLDFAST_UNSET"),
            ["HOLDFAST_UNSET", "not set"],
        ),
        (
            ConnectionSource::settings("absent.ron", "orders"),
            ["absent.ron", "os error 2"],
        ),
        (
            ConnectionSource::from_fn(|| Err("vault is sealed".into())),
            ["closure", "sealed"],
        ),
        (
            ConnectionSource::from_fn(|| panic!("no vault")),
            ["closure", "no vault"],
        ),
        (" ".into(), ["string", "empty"]),
    ] {
        let message = source.resolve().unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn a_settings_file_is_read_however_it_is_laid_out() {
    for content in [
        r#"(connection_strings: {"orders": "C:\\é.db"})"#,
        r#"(port: 80, log: Level(Info), connection_strings: {"x": "y", "orders": r"C:\é.db",},)"#,
        r#"AppSettings(connection_strings: {"orders": "C:\\é.db"})"#,
        "\u{feff}// ours\r\n(\r\n\tconnection_strings: {\"orders\": \"C:\\\\é.db\"}\r\n)\r\n",
    ] {
        assert_eq!(entry_in(content).as_deref(), Ok(r"C:\é.db"), "{content}");
    }
}

#[test]
fn a_wrong_settings_file_is_explained_without_quoting_it() {
    for (content, cause) in [
        (
            &br#"(connection_strings: {"Orders": "hunter2"})"#[..],
            r#"only ["Orders"]"#,
        ),
        (
            br#"(connection_strings: {"orders": "hunter2", "orders": "b"})"#,
            "twice",
        ),
        (br#"(connection_strings: {"orders": ""})"#, "empty"),
        (b"(connection_strings: {\n\"orders\": hunter2})", "line 2"),
        (br#"{"orders": "hunter2"}"#, "should look like"),
        (b"", "should look like"),
        (b"\xff\xfe(\0", "UTF-8"),
    ] {
        let message = entry_in(content).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
    assert!(entry_in(format!("(x: {})", "[".repeat(100_000))).is_err());
}
