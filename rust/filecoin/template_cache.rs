//! Templates on disk. Recording a large circuit takes about ten seconds, most of it in upstream's gadgets.
//!
//! Each circuit has one entry: a line of text, and then the template in bincode. The line has the circuit's name, a
//! checksum of the rest, and as its version a checksum of the program that wrote it. So no change to the recorder, the
//! format or a dependency can meet an old template. Another build records the circuit again, and replaces the entry.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use twox_hash::XxHash3_64;

use super::CircuitId;
use crate::failure::Result;
use crate::r1cs::Template;

/// Writers take turns and share this name, so those that are killed leave one draft at most.
const DRAFT: &str = "template.draft";
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default)]
pub struct TemplateCache {
    /// Where templates are saved. If this is `None`, none is.
    pub folder: Option<PathBuf>,
    /// Whether a thread of its own saves a new template. A short command would exit before that thread had ended.
    pub saves_in_background: bool,
}

impl TemplateCache {
    /// The saved template, or else a fresh one. Trouble with the folder costs only time.
    pub fn template_of(&self, circuit: CircuitId) -> Result<Arc<Template>> {
        self.saved(circuit).map_or_else(|| self.record(circuit), Ok)
    }

    pub fn saved(&self, circuit: CircuitId) -> Option<Arc<Template>> {
        let log = |reason: &io::Error| tracing::info!(%circuit, %reason, "no saved template is usable, so the circuit is recorded");
        self.entry(circuit)?.read().inspect_err(log).ok().map(Arc::new)
    }

    /// Also saves the template.
    pub fn record(&self, circuit: CircuitId) -> Result<Arc<Template>> {
        let template = Arc::new(circuit.template()?);
        let Some(entry) = self.entry(circuit) else { return Ok(template) };
        let saved = template.clone();
        let warn = move |error: io::Error| tracing::warn!(%circuit, %error, "a template cannot be saved, so the next start records it again");
        let save = move || entry.save(&saved).unwrap_or_else(warn);
        if self.saves_in_background {
            std::thread::Builder::new().spawn(save).map_or_else(warn, drop);
        } else {
            save();
        }
        Ok(template)
    }

    pub fn path_of(&self, circuit: CircuitId) -> Option<PathBuf> {
        Some(Entry { folder: self.folder.clone()?, circuit, build: 0 }.path())
    }

    fn entry(&self, circuit: CircuitId) -> Option<Entry> {
        Some(Entry { folder: self.folder.clone()?, circuit, build: this_build()? })
    }
}

/// The checksum of the running program, even if an upgrade has replaced its file.
fn this_build() -> Option<u64> {
    static BUILD: LazyLock<Option<u64>> = LazyLock::new(|| {
        let found = File::open("/proc/self/exe").and_then(|program| checksum_from(&program, 0));
        found
            .inspect_err(|error| tracing::warn!(%error, "the program cannot read itself, so it saves no template"))
            .ok()
    });
    *BUILD
}

struct Entry {
    folder: PathBuf,
    circuit: CircuitId,
    build: u64,
}

impl Entry {
    fn path(&self) -> PathBuf {
        self.folder.join(format!("{}.template", self.circuit))
    }

    /// Its length does not depend on the checksum.
    fn header(&self, checksum: u64) -> String {
        format!("outrigger-template {:016x} {} {checksum:016x}\n", self.build, self.circuit)
    }

    fn header_bytes(&self) -> u64 {
        self.header(0).len() as u64
    }

    /// The file is checked before it is parsed, since a damaged length could ask for any amount of memory.
    fn read(&self) -> io::Result<Template> {
        let file = File::open(self.path())?;
        let mut header = vec![0; self.header_bytes() as usize];
        file.read_exact_at(&mut header, 0)?;
        if header != self.header(checksum_from(&file, self.header_bytes())?).as_bytes() {
            return Err(io::Error::other("it is another build's, or it is damaged"));
        }
        bincode::deserialize_from(reader_from(&file, self.header_bytes())?).map_err(io::Error::other)
    }

    /// The entry is replaced as a whole or not at all. It is not synced, since the checksum finds what a power cut leaves.
    fn save(&self, template: &Template) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let turn = File::open(&self.folder)?;
        turn.lock()?;
        let draft = self.folder.join(DRAFT);
        let discard_draft = || drop(fs::remove_file(&draft));
        discard_draft();
        self.write(&draft, template).and_then(|()| fs::rename(&draft, self.path())).inspect_err(|_| discard_draft())
    }

    fn write(&self, path: &Path, template: &Template) -> io::Result<()> {
        let file = File::create_new(path)?;
        let mut writer = BufWriter::with_capacity(BUFFER_BYTES, &file);
        writer.seek(SeekFrom::Start(self.header_bytes()))?;
        bincode::serialize_into(&mut writer, template).map_err(io::Error::other)?;
        writer.flush()?;
        file.write_all_at(self.header(checksum_from(&file, self.header_bytes())?).as_bytes(), 0)
    }
}

fn reader_from(mut file: &File, offset: u64) -> io::Result<BufReader<&File>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, file))
}

/// The checksum of a file's bytes from `offset` to its end.
fn checksum_from(file: &File, offset: u64) -> io::Result<u64> {
    let mut reader = reader_from(file, offset)?;
    let mut hasher = XxHash3_64::new();
    while !reader.fill_buf()?.is_empty() {
        hasher.write(reader.buffer());
        reader.consume(reader.buffer().len());
    }
    Ok(hasher.finish())
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::r1cs::toy::Toy;

    /// A cache in a subfolder that does not exist yet, and a small circuit's entry in it.
    fn empty_cache() -> (TempDir, TemplateCache, Entry) {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("cache");
        let cache = TemplateCache { folder: Some(folder.clone()), saves_in_background: false };
        (scratch, cache, Entry { folder, circuit: "winning-2k".parse().unwrap(), build: this_build().unwrap() })
    }

    fn names_in(folder: &Path) -> Vec<String> {
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[test]
    fn a_template_is_saved_and_then_comes_from_its_entry() {
        let (_scratch, cache, entry) = empty_cache();
        let recorded = entry.circuit.template().unwrap();
        assert!(*cache.template_of(entry.circuit).unwrap() == recorded);
        assert!(entry.read().unwrap() == recorded);

        let planted = Toy::new(1, 3).template();
        entry.save(&planted).unwrap();
        assert!(*cache.template_of(entry.circuit).unwrap() == planted);
    }

    #[test]
    fn an_entry_that_is_damaged_or_of_another_build_or_circuit_is_replaced() {
        let (_scratch, cache, entry) = empty_cache();
        let recorded = cache.template_of(entry.circuit).unwrap();
        let intact = fs::read(entry.path()).unwrap();
        let flipped = |index: usize| {
            let mut bytes = intact.clone();
            bytes[index] ^= 0x40;
            bytes
        };
        let saved_by = |circuit: &str, build: u64| {
            let other = Entry { folder: entry.folder.clone(), circuit: circuit.parse().unwrap(), build };
            other.save(&Toy::new(1, 3).template()).unwrap();
            fs::rename(other.path(), entry.path()).and_then(|()| fs::read(entry.path())).unwrap()
        };
        let body = entry.header_bytes() as usize;
        for (flaw, bytes) in [
            ("empty", Vec::new()),
            ("only a header", intact[..body].to_vec()),
            ("truncated", intact[..intact.len() - 1].to_vec()),
            ("too long", [&intact[..], &[0]].concat()),
            ("a bad checksum", flipped(body - 2)),
            ("a bad length", flipped(body + 7)),
            ("a bad value", flipped(intact.len() / 2)),
            ("another build's", saved_by("winning-2k", entry.build ^ 1)),
            ("another circuit's", saved_by("winning-8m", entry.build)),
        ] {
            fs::write(entry.path(), bytes).unwrap();
            fs::write(entry.folder.join(DRAFT), "left by a writer that was killed").unwrap();
            assert!(cache.template_of(entry.circuit).unwrap() == recorded, "{flaw}");
            assert!(fs::read(entry.path()).unwrap() == intact, "{flaw}");
            assert_eq!(names_in(&entry.folder), ["winning-2k.template"], "{flaw}");
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_or_written_fails_nothing() {
        let (_scratch, cache, entry) = empty_cache();
        let recorded = TemplateCache::default().template_of(entry.circuit).unwrap();
        fs::write(&entry.folder, "not a folder").unwrap();
        assert!(cache.template_of(entry.circuit).unwrap() == recorded);

        fs::remove_file(&entry.folder).and_then(|()| fs::create_dir_all(entry.path())).unwrap();
        assert!(cache.template_of(entry.circuit).unwrap() == recorded);
        assert_eq!(names_in(&entry.folder), ["winning-2k.template"]);
    }

    #[test]
    fn saving_in_the_background_does_not_hold_up_the_caller() {
        let (_scratch, cache, entry) = empty_cache();
        let other_writer = fs::create_dir(&entry.folder).and_then(|()| File::open(&entry.folder)).unwrap();
        other_writer.lock().unwrap();
        let template = TemplateCache { saves_in_background: true, ..cache }.template_of(entry.circuit).unwrap();
        assert!(names_in(&entry.folder).is_empty());

        other_writer.unlock().unwrap();
        while Arc::strong_count(&template) > 1 {
            std::thread::yield_now();
        }
        assert!(entry.read().unwrap() == *template);
    }
}
