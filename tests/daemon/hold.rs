//! Keeps jobs from finishing, so that no test has to count on a proof being slow.
//!
//! A [`Hold`] puts a FIFO in the place of each of a daemon's `.params` files. Opening a FIFO for reading blocks until
//! it has a writer, so a job stops where the daemon next opens its circuit's file.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::sys::stat::Mode;

use crate::support::{Daemon, Scratch, params};

pub struct Hold {
    /// The daemon's folder of parameters.
    folder: PathBuf,
    fifo: PathBuf,
    /// Kept open after the release, for a reader that had found the FIFO by then but had not yet opened it.
    writer: Option<File>,
}

impl Daemon {
    /// A daemon on the CPU whose jobs stay in the phase `loading` until the hold is released.
    pub fn holding_jobs(config: &str, circuit: &str) -> (Self, Hold) {
        params(&[circuit]);
        let scratch = Scratch::new();
        // The daemon opens its files at the start too, so the folder is filled only afterwards.
        std::fs::create_dir(scratch.path("params")).unwrap();
        let daemon = scratch.serve_own_params("cpu", config);
        let hold = Hold::new(&daemon);
        (daemon, hold)
    }
}

impl Hold {
    fn new(daemon: &Daemon) -> Self {
        let folder = PathBuf::from(daemon.scratch.path("params"));
        let fifo = PathBuf::from(daemon.scratch.path(&format!("fifo-{}", rand::random::<u64>())));
        nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        let hold = Self { folder, fifo, writer: None };
        shared_files("vk").for_each(|file| hold.link(&file, &file));
        shared_files("params").for_each(|file| hold.link(&file, &hold.fifo));
        hold
    }

    /// Puts the real files back, and lets the jobs go on. The first time that the daemon opens a `.params` file it
    /// only checks that it can, so nothing has to be written to the FIFO.
    pub fn release(&mut self) {
        shared_files("params").for_each(|file| self.link(&file, &file));
        // Opening a FIFO for both reading and writing never blocks.
        self.writer = Some(File::options().read(true).write(true).open(&self.fifo).unwrap());
    }

    /// Makes the name of `file` in the daemon's folder a link to `target`, in one atomic step.
    fn link(&self, file: &Path, target: &Path) {
        let draft = self.folder.join("draft");
        symlink(target, &draft).unwrap();
        std::fs::rename(draft, self.folder.join(file.file_name().unwrap())).unwrap();
    }
}

/// The files with this extension in the folder that all tests share.
fn shared_files(extension: &str) -> impl Iterator<Item = PathBuf> {
    let paths = std::fs::read_dir(params(&[])).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(move |path| path.extension().is_some_and(|found| found == extension))
}
