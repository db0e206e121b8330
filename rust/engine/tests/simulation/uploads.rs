//! Requests of the size of 32 GiB sectors', whose senders are quick, slow or hang up.

use futures::future::LocalBoxFuture;

use super::*;
use crate::engine::Footprint;
use crate::filecoin::SectorSize;

pub struct Sending {
    pub kind: Kind,
    pub waiting_since: Option<Instant>,
    /// It gives the upload once its last byte has come, or `None` if its sender hangs up.
    arrival: LocalBoxFuture<'static, Option<Upload>>,
    has_memory: Arc<std::sync::OnceLock<()>>,
}

impl Simulation {
    pub(super) fn begin_sending(&mut self) {
        let kind = *[PoRep, Snap, WindowPoSt, WindowPoSt, WindowPoSt, WinningPoSt].choose(&mut self.rng).unwrap();
        let bytes = Footprint::of(CircuitId { kind, size: SectorSize::GiB32 }).request;
        let mut upload = self.stepped.engine.begin_upload(kind, bytes as usize).unwrap();
        let time = Duration::from_secs(if self.rng.gen_bool(0.2) { self.rng.gen_range(0..120) } else { 0 });
        let hangs_up = self.rng.gen_bool(0.05);
        let has_memory = Arc::<std::sync::OnceLock<()>>::default();
        let signal = has_memory.clone();
        let arrival = async move {
            upload.reserve().await.unwrap();
            signal.set(()).unwrap();
            tokio::time::sleep(time).await;
            (!hangs_up).then_some(upload)
        };
        self.sendings.push(Sending {
            kind,
            waiting_since: Some(Instant::now()),
            arrival: arrival.boxed_local(),
            has_memory,
        });
    }

    pub(super) fn follow_sendings(&mut self) {
        for mut sending in std::mem::take(&mut self.sendings) {
            match sending.arrival.as_mut().now_or_never() {
                Some(upload) => upload.into_iter().for_each(|upload| self.submit(upload)),
                None => {
                    sending.waiting_since.take_if(|_| sending.has_memory.get().is_some());
                    self.sendings.push(sending);
                }
            }
        }
    }
}
