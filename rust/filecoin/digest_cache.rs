//! Files' digests, in upstream's form. A large file takes a minute, so each is remembered.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const VERSION: &str = "outrigger-digest-1";

/// The first quarter of BLAKE2b-512.
pub(super) fn digest(bytes: &[u8]) -> String {
    shortened(blake2b_simd::blake2b(bytes))
}

fn shortened(hash: blake2b_simd::Hash) -> String {
    hash.to_hex()[..32].into()
}

#[derive(Clone, Debug, Default)]
pub struct DigestCache {
    /// Without one, nothing is remembered.
    pub folder: Option<PathBuf>,
}

impl DigestCache {
    /// A note is one line: the version, the file's stamp, its digest, and a checksum of those.
    pub fn digest_of(&self, path: &Path) -> io::Result<String> {
        let file = File::open(path)?;
        let stamp = stamp(&file.metadata()?);
        let note = |found: &str| format!("{stamp} {found} {}\n", digest(format!("{stamp} {found}").as_bytes()));
        let place = self.folder.as_ref().map(|folder| folder.join(digest(path.as_os_str().as_encoded_bytes())));
        let kept = place.as_ref().and_then(|place| fs::read_to_string(place).ok()).unwrap_or_default();
        if let Some(found) = kept.rsplit(' ').nth(1).filter(|found| note(found) == kept) {
            return Ok(found.into());
        }

        let mut hasher = blake2b_simd::State::new();
        io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut hasher)?;
        let found = shortened(hasher.finalize());
        if let Some(Err(error)) = place.map(|place| save(&place, &note(&found))) {
            tracing::warn!(%error, folder = ?self.folder, "a digest cannot be remembered, so the next start reads the file again");
        }
        Ok(found)
    }
}

/// No write leaves a file's change time as it was.
fn stamp(file: &Metadata) -> String {
    format!("{VERSION} {} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn save(place: &Path, note: &str) -> io::Result<()> {
    let folder = place.parent().expect("it was joined to a folder");
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(note.as_bytes())?;
    Ok(draft.persist(place).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_trusted_only_if_it_is_whole_and_of_this_version() {
        let folder = tempfile::tempdir().unwrap();
        let (path, cache) = (folder.path().join("file"), DigestCache { folder: Some(folder.path().join("notes")) });
        fs::write(&path, "abc").unwrap();
        assert_eq!(cache.digest_of(&path).unwrap(), digest(b"abc"));
        let place = fs::read_dir(folder.path().join("notes")).unwrap().next().unwrap().unwrap().path();
        let sound = fs::read_to_string(&place).unwrap();

        let claim = format!("{} planted", stamp(&path.metadata().unwrap()));
        let signed = |claim: &str| format!("{claim} {}\n", digest(claim.as_bytes()));
        fs::write(&place, signed(&claim)).unwrap();
        assert_eq!(cache.digest_of(&path).unwrap(), "planted");
        for note in
            [signed(&claim.replace("digest-1", "digest-2")), sound.replace(&digest(b"abc"), "planted"), "".into()]
        {
            fs::write(&place, note).unwrap();
            assert_eq!(cache.digest_of(&path).unwrap(), digest(b"abc"));
            assert_eq!(fs::read_to_string(&place).unwrap(), sound);
        }
    }
}
