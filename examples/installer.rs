//! An installer with a resumable download, a question that survives a restart, and a point of no
//! return. Kill it at any moment, or end its input at the question, and start it again.
//!
//! `cargo run --example installer -- PACKAGE FOLDER`
//!
//! PACKAGE is any file, and stands for a server that honours range requests.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use holdfast::transaction::{Check, Context, Stage, Status};
use holdfast::{BoxError, Journal, Retry, Step, Transaction, nothing_happened, permanent};
use serde::{Deserialize, Serialize};

const CHUNK: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Install {
    package: PathBuf,
    folder: PathBuf,
    downloaded: u64,
    checksum: u32,
}

impl Install {
    fn partial(&self) -> PathBuf {
        self.folder.join("app.partial")
    }
}

fn download(install: &mut Install, cx: &mut Context<Install>) -> Result<(), BoxError> {
    let unreadable = |error| {
        permanent(nothing_happened(format!(
            "{}: {error}",
            install.package.display()
        )))
    };
    let mut server = File::open(&install.package).map_err(unreadable)?;
    let total = server.metadata()?.len();

    // Bytes past the last checkpoint may not have reached the disk, so they are fetched again.
    let mut file = File::options()
        .create(true)
        .write(true)
        .truncate(false)
        .open(install.partial())?;
    if file.metadata()?.len() < install.downloaded {
        (install.downloaded, install.checksum) = (0, 0);
    }
    println!("downloading from byte {}", install.downloaded);
    file.set_len(install.downloaded)?;
    sync_folder(&install.folder)?;
    file.seek(SeekFrom::Start(install.downloaded))?;
    server.seek(SeekFrom::Start(install.downloaded))?;
    loop {
        let mut chunk = Vec::new();
        if (&server).take(CHUNK).read_to_end(&mut chunk)? == 0 {
            return Ok(());
        }
        file.write_all(&chunk)?;
        file.sync_data()?;
        let mut checksum = crc32fast::Hasher::new_with_initial(install.checksum);
        checksum.update(&chunk);
        install.checksum = checksum.finalize();
        install.downloaded += chunk.len() as u64;
        cx.checkpoint(install)?;
        cx.progress(install.downloaded, total);
    }
}

fn remove_download(install: &mut Install, _cx: &mut Context<Install>) -> Result<(), BoxError> {
    if fs::exists(install.partial())? {
        fs::remove_file(install.partial())?;
    }
    (install.downloaded, install.checksum) = (0, 0);
    sync_folder(&install.folder)
}

fn ask(_install: &mut Install, cx: &mut Context<Install>) -> Result<(), BoxError> {
    match cx.input()? {
        Some(true) => {}
        None if !cx.deadline_passed() => cx.suspend_for(Duration::from_secs(7 * 24 * 3600)),
        _ => cx.cancel(),
    }
    Ok(())
}

/// The rename destroys the old version, so there is no way back from it.
fn replace(install: &mut Install, _cx: &mut Context<Install>) -> Result<(), BoxError> {
    fs::rename(install.partial(), install.folder.join("app"))?;
    sync_folder(&install.folder)
}

fn is_replaced(install: &mut Install, _cx: &mut Context<Install>) -> Result<Check, BoxError> {
    sync_folder(&install.folder)?;
    let app = install.folder.join("app");
    let moved = !fs::exists(install.partial())? && fs::exists(&app)?;
    let done = moved && crc32fast::hash(&fs::read(app)?) == install.checksum;
    Ok(if done { Check::Done } else { Check::NotDone })
}

fn write_receipt(install: &mut Install, _cx: &mut Context<Install>) -> Result<(), BoxError> {
    let receipt = install.folder.join("installed.txt");
    fs::write(&receipt, format!("{} bytes\n", install.downloaded))?;
    File::options().write(true).open(receipt)?.sync_all()?;
    sync_folder(&install.folder)
}

/// A step's effects must be on the disk before it returns. Windows has no such call for folders.
fn sync_folder(folder: &Path) -> Result<(), BoxError> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

fn install(package: &Path, folder: &Path) -> Result<(), BoxError> {
    let installer = Transaction::builder("install")
        .step(
            Step::new("download", download)
                .undo(remove_download)
                .retry(Retry::times(5)),
        )
        .step(Step::new("ask", ask))
        .step(
            Step::new("replace", replace)
                .check(is_replaced)
                .point_of_no_return(),
        )
        .step(Step::new("receipt", write_receipt).retry(Retry::times(5)))
        .store(Journal::open(folder.join("install-state"))?)
        .on_progress(|event| {
            if let Stage::Advanced { done, total } = event.stage {
                println!("{done} of {total} bytes");
            }
        })
        .build()?;

    // An owned run is continued by the same start, so a first try and a restart are one call.
    let (package, folder) = (std::path::absolute(package)?, std::path::absolute(folder)?);
    let mut report = installer
        .prepare(Install {
            package,
            folder,
            downloaded: 0,
            checksum: 0,
        })
        .key("install")
        .owned()
        .run();
    if let Status::Suspended { .. } = report.status() {
        println!("Replace the installed version? This cannot be undone. [y/n]");
        let Some(answer) = io::stdin().lines().next().transpose()? else {
            return Err("no answer yet; start again to give one".into());
        };
        let yes = answer.trim().to_lowercase().starts_with('y');
        report = installer
            .resume("install", yes)?
            .ok_or("the run went on without an answer")?;
    }
    if let Status::Ended(_) = report.status() {
        installer.discard("install")?;
    }
    report.into_result()?;
    println!("installed");
    Ok(())
}

fn main() -> ExitCode {
    let result = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [package, folder] => install(package.as_ref(), folder.as_ref()),
        _ => Err("usage: installer PACKAGE FOLDER".into()),
    };
    result
        .map_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
