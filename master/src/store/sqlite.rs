use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension};

use super::{
    Store, Write,
    commits::{self, HighWaterMark},
    is_local,
};
use crate::{
    Error, disk,
    error::{Context, Result},
    lock,
};

/// Migration `n` takes a store from format `n` to `n + 1`. Append; never edit one.
const MIGRATIONS: &[&str] = &["CREATE TABLE documents (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT"];

pub const FORMAT: u32 = MIGRATIONS.len() as u32;

pub struct Sqlite {
    path: PathBuf,
    connection: Mutex<Connection>,
    mark: HighWaterMark,
}

impl Sqlite {
    /// The file appears whole, with `first` in it, or not at all. An existing one is never replaced.
    pub fn create(path: &Path, first: &[Write]) -> Result<()> {
        let directory = path.parent().unwrap_or(Path::new("."));
        let doing = || format!("create {}", path.display());
        let draft = tempfile::NamedTempFile::new_in(directory).context(doing())?;
        let mut connection = Connection::open(draft.path()).context(doing())?;
        migrate(&mut connection, 0).and_then(|()| commit(&mut connection, first)).context(doing())?;
        drop(connection);
        if !path.exists() {
            // It counted the commits of an earlier store.
            HighWaterMark::beside(path).remove().context(doing())?;
        }
        draft.persist_noclobber(path).context(doing())?;
        disk::sync_above(path).context(doing())
    }

    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: String| Error::Store { path: path.into(), cause };
        let broken = |error: rusqlite::Error| match remedy(&error) {
            "" => unusable(error.to_string()),
            remedy => Error::Failed(format!("cannot open {}: {error}{remedy}", path.display())),
        };
        let mut connection =
            Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(broken)?;
        let format: u32 =
            connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(broken)?;
        if format == 0 {
            return Err(unusable("it is empty, or not saltern's".into()));
        }
        if format > FORMAT {
            return Err(Error::Failed(format!(
                "the store {} has format {format}, and this saltern knows only up to {FORMAT}: install a newer one",
                path.display()
            )));
        }
        let integrity: String =
            connection.pragma_query_value(None, "quick_check", |row| row.get(0)).map_err(broken)?;
        if integrity != "ok" {
            return Err(unusable(integrity));
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").map_err(broken)?;
        migrate(&mut connection, format).map_err(broken)?;
        // Whoever made the file may have been killed before it did this.
        disk::sync_above(path).context(format_args!("sync {}", path.display()))?;
        Ok(Self { path: path.into(), connection: Mutex::new(connection), mark: HighWaterMark::beside(path) })
    }

    /// How many commits are known to have been made that the store lacks. Ask before making another.
    pub fn lost_commits(&self) -> Result<u64> {
        Ok(self.mark.read().saturating_sub(self.with("read", |db| count(db))?))
    }

    fn with<T>(&self, doing: &str, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut lock(&self.connection)).map_err(|error| {
            Error::Failed(format!("cannot {doing} {}: {error}{}", self.path.display(), remedy(&error)))
        })
    }
}

impl Store for Sqlite {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.with("read", |db| get(db, key))
    }

    fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.with("read", |db| {
            db.prepare(
                "SELECT key, value FROM documents WHERE key >= ?1 AND key < ?1 || char(127) ORDER BY key",
            )?
            .query_map([prefix], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect()
        })
    }

    fn commit(&self, writes: &[Write]) -> Result<()> {
        self.with("write", |db| {
            // The job history is no decision, so losing it is not counted.
            if writes.iter().all(|write| is_local(&write.key)) {
                return commit(db, writes);
            }
            let commits = count(db)? + 1;
            commit(db, writes.iter().chain([&Write::put(commits::KEY, &commits)]))?;
            if let Err(error) = self.mark.write(commits) {
                tracing::warn!("cannot count the commits of {}: {error}", self.path.display());
            }
            Ok(())
        })
    }

    /// The log is emptied too: the start of an old one would be replayed over newer pages.
    fn checkpoint(&self) -> Result<()> {
        self.with("write", |db| db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(())))
    }
}

/// For a fault of the disk, which must not pass for damage to the store.
fn remedy(error: &rusqlite::Error) -> &'static str {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => ": free some space on the master's disk, then try again",
        Some(ErrorCode::SystemIoFailure) => {
            ": if the master's disk is full, free some space; if not, look at `dmesg` there"
        }
        _ => "",
    }
}

fn migrate(connection: &mut Connection, from: u32) -> rusqlite::Result<()> {
    for (format, migration) in (1..).zip(MIGRATIONS).skip(from as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", format)?;
        transaction.commit()?;
    }
    Ok(())
}

fn get(connection: &Connection, key: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    connection.query_row("SELECT value FROM documents WHERE key = ?", [key], |row| row.get(0)).optional()
}

fn count(connection: &Connection) -> rusqlite::Result<u64> {
    Ok(get(connection, commits::KEY)?.and_then(|count| serde_json::from_slice(&count).ok()).unwrap_or(0))
}

fn commit<'a>(
    connection: &mut Connection,
    writes: impl IntoIterator<Item = &'a Write>,
) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for Write { key, value } in writes {
        match value {
            Some(value) => {
                transaction.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (key, value))?
            }
            None => transaction.execute("DELETE FROM documents WHERE key = ?", [key])?,
        };
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn created() -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("store.db");
        Sqlite::create(&path, &[Write::put("node/a", &1), Write::put("nodes", &2)]).unwrap();
        (directory, path)
    }

    #[test]
    fn documents_outlive_the_process_and_a_store_is_never_made_twice() {
        let (_directory, path) = created();
        Sqlite::open(&path).unwrap().commit(&[Write::put("node/b", &3), Write::delete("node/a")]).unwrap();
        assert!(Sqlite::create(&path, &[]).is_err());
        assert_eq!(Sqlite::open(&path).unwrap().list("node/").unwrap(), [("node/b".into(), b"3".to_vec())]);
    }

    #[test]
    fn a_truncated_or_missing_store_is_an_error_and_never_a_fresh_one() {
        let (_directory, path) = created();
        for length in [5000, 100, 0] {
            File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
            assert!(matches!(Sqlite::open(&path), Err(Error::Store { .. })), "{length}");
        }
        std::fs::remove_file(&path).unwrap();
        assert!(Sqlite::open(&path).is_err() && !path.exists());
    }

    /// What a crash would leave of the open store at `path`, but only these files of it.
    fn after_crash(path: &Path, extensions: &[&str]) -> (tempfile::TempDir, Sqlite) {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("store.db");
        for extension in extensions {
            std::fs::copy(path.with_extension(extension), copy.with_extension(extension)).unwrap();
        }
        (folder, Sqlite::open(&copy).unwrap())
    }

    #[test]
    fn a_lost_log_is_noticed_and_costs_nothing_after_a_checkpoint() {
        let (_directory, path) = created();
        let store = Sqlite::open(&path).unwrap();
        for key in ["node/b", "job/1", "node/c"] {
            store.commit(&[Write::put(key, &3)]).unwrap();
        }
        let lost = |extensions| after_crash(&path, extensions).1.lost_commits().unwrap();
        assert_eq!(lost(&["db", "db-wal", "commits"]), 0);
        assert_eq!(lost(&["db", "db-wal"]), 0);
        assert_eq!(lost(&["db", "commits"]), 2);

        store.checkpoint().unwrap();
        let (_folder, copy) = after_crash(&path, &["db", "commits"]);
        assert_eq!((copy.lost_commits().unwrap(), copy.list("node/").unwrap().len()), (0, 3));
    }

    #[test]
    fn a_new_store_is_not_judged_by_the_count_of_an_earlier_one() {
        let (_directory, path) = created();
        Sqlite::open(&path).unwrap().commit(&[Write::put("node/b", &3)]).unwrap();
        std::fs::remove_file(&path).unwrap();
        Sqlite::create(&path, &[]).unwrap();
        assert_eq!(Sqlite::open(&path).unwrap().lost_commits().unwrap(), 0);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let (_directory, path) = created();
        Connection::open(&path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        assert!(Sqlite::open(&path).err().unwrap().to_string().contains("install a newer one"));
    }
}
