//! The timeline in the Trace Event format, which Perfetto opens.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::engine::Engine;
use crate::engine::timeline::{JobTimeline, Span};

/// The trace's process whose threads are the devices. The jobs' processes follow it.
const DEVICES_PID: usize = 1;

/// One row in the viewer. The format calls it a thread of a process.
#[derive(Clone, Copy)]
struct Track {
    pid: usize,
    tid: usize,
}

impl Track {
    fn of_device(index: usize) -> Self {
        Self { pid: DEVICES_PID, tid: index + 1 }
    }

    /// A job has one track for its stages, where `partition` is `None`, and one for each partition.
    fn of_job(pid: usize, partition: Option<usize>) -> Self {
        Self { pid, tid: partition.map_or(1, |partition| partition + 2) }
    }

    fn name_event(self, name: &str) -> Value {
        json!({"ph": "M", "name": "thread_name", "pid": self.pid, "tid": self.tid, "args": {"name": name}})
    }
}

fn process_name_event(pid: usize, name: &str) -> Value {
    json!({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
}

pub fn trace(engine: &Engine) -> String {
    let timeline = engine.timeline(Duration::MAX);
    let slice = |Track { pid, tid }, name: &str, start: f64, end: Option<f64>, args: Value| {
        let [start, end] = [start, end.unwrap_or(timeline.now)].map(|seconds| (seconds * 1e6) as u64);
        json!({"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": end - start, "args": args})
    };
    let device_slice = |span: &Span, job: Option<&str>| {
        let args = json!({"job": job, "partition": span.partition});
        span.device.map(|device| slice(Track::of_device(device), &span.name, span.start, span.end, args))
    };

    let mut events = vec![process_name_event(DEVICES_PID, "devices")];
    for (index, device) in engine.status().devices.iter().enumerate() {
        events.push(Track::of_device(index).name_event(&format!("device {index}: {}", device.name)));
    }
    events.extend(timeline.loads.iter().filter_map(|span| device_slice(span, None)));
    for (pid, job) in (DEVICES_PID + 1..).zip(&timeline.jobs) {
        let JobTimeline { id, label, subject, circuit, start, end, error, seconds, spans } = job;
        events.push(process_name_event(pid, format!("{circuit} {id} {subject}").trim_end()));
        let args = json!({"label": label, "miner": subject.miner, "sector": subject.sector, "error": error, "seconds": seconds});
        events.push(slice(Track::of_job(pid, None), circuit, *start, *end, args));
        let mut partitions = BTreeSet::from([None]);
        for span in spans {
            events.extend(device_slice(span, Some(id)));
            // A track cannot show spans that overlap, and one card may compute a partition's sums while another
            // computes its quotient. So the sums appear only on the devices' tracks.
            if span.device.is_none() || span.name == "quotient" {
                partitions.insert(span.partition);
                let args = json!({"device": span.device});
                events.push(slice(Track::of_job(pid, span.partition), &span.name, span.start, span.end, args));
            }
        }
        events.extend(partitions.into_iter().map(|partition| {
            let name = partition.map_or("stages".into(), |partition| format!("partition {partition}"));
            Track::of_job(pid, partition).name_event(&name)
        }));
    }
    json!({"traceEvents": events}).to_string()
}
