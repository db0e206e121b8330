//! Files of bases for tests: from bellperson, from the trapdoor, or prepared from either.

use bellperson::groth16::Parameters;
use blstrs::Bls12;
use tempfile::NamedTempFile;

use super::prepare::{PointArithmetic, Preparation, Scratch};
use super::prepared::{Draft, Origin};
use super::setup::{self, Multiples, Output};
use super::{BaseFile, Basis, Source};
use crate::failure::Result;
use crate::r1cs::Template;

pub const ORIGIN: Origin = Origin { key: [1; 16], params: [2; 16] };

/// A file of bases, which is deleted when this is dropped.
pub struct TestFile {
    pub file: NamedTempFile,
    pub source: Source,
}

impl TestFile {
    pub fn empty(basis: Basis) -> Self {
        let file = NamedTempFile::new().unwrap();
        Self { source: Source { basis, path: file.path().into() }, file }
    }

    pub fn of_bellpersons(params: &Parameters<Bls12>) -> Self {
        let written = Self::empty(Basis::Coefficient);
        params.write(std::io::BufWriter::new(&written.file)).unwrap();
        written
    }

    pub fn from_trapdoor(template: &Template, basis: Basis, multiples: &dyn Multiples) -> Self {
        let written = Self::empty(basis);
        let write = |output: Output| setup::write(template, multiples, output, &|_| ()).unwrap();
        if basis == Basis::Coefficient {
            assert!(write(Output::Params(written.file.as_file())).starts_with(&setup::test_file_prefix()));
        } else {
            let draft = written.draft(template);
            write(Output::Prepared(&draft));
            draft.finish(ORIGIN).unwrap();
        }
        written
    }

    pub fn draft(&self, template: &Template) -> Draft<'_> {
        Draft::new(self.file.as_file(), self.file.path(), template).unwrap()
    }

    pub fn bytes(&self) -> Vec<u8> {
        std::fs::read(&self.file).unwrap()
    }

    /// By the real transform, with enough chunks that both passes have stages.
    pub fn prepared(&self, template: &Template, arithmetic: &dyn PointArithmetic) -> Self {
        let prepared = Self::empty(Basis::Evaluation);
        self.prepare_into(&prepared, &NamedTempFile::new().unwrap(), template, arithmetic).unwrap();
        prepared
    }

    pub fn prepare_into(
        &self,
        prepared: &Self,
        scratch: &NamedTempFile,
        template: &Template,
        arithmetic: &dyn PointArithmetic,
    ) -> Result<()> {
        let params = &BaseFile::open(&self.source, template)?;
        let draft = &prepared.draft(template);
        let scratch = &Scratch::new(scratch.as_file(), scratch.path(), ORIGIN, template, template.domain() / 8);
        Preparation { template, params, origin: ORIGIN, draft, scratch, arithmetic, progress: &|_, _| () }.run()
    }
}
