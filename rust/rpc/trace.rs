//! The timeline in the Trace Event format, which Perfetto opens.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use crate::engine::Engine;
use crate::engine::timeline::{JobTimeline, Span};

/// The devices are one process with a thread each. So is each job, with its stages and its partitions.
const DEVICES: usize = 1;

pub fn trace(engine: &Engine) -> String {
    let timeline = engine.timeline(Duration::MAX);
    let slice = |(pid, tid): (usize, usize), name: &str, (start, end): (f64, Option<f64>), args: Value| {
        let [start, end] = [start, end.unwrap_or(timeline.now)].map(|seconds| (seconds * 1e6) as u64);
        json!({"ph": "X", "pid": pid, "tid": tid, "name": name, "ts": start, "dur": end - start, "args": args})
    };
    let on_device = |span: &Span, job: Option<&str>| {
        let args = json!({"job": job, "partition": span.partition});
        span.device.map(|device| slice((DEVICES, device + 1), &span.name, (span.start, span.end), args))
    };

    let mut events = vec![title("process_name", (DEVICES, 0), "devices")];
    for (index, device) in engine.status().devices.iter().enumerate() {
        events.push(title("thread_name", (DEVICES, index + 1), &format!("device {index}: {}", device.name)));
    }
    events.extend(timeline.loads.iter().filter_map(|span| on_device(span, None)));
    for (pid, job) in (DEVICES + 1..).zip(&timeline.jobs) {
        let JobTimeline { id, label, circuit, start, end, error, seconds, spans } = job;
        events.push(title("process_name", (pid, 0), &format!("{circuit} {id}")));
        events.push(slice(
            (pid, 1),
            circuit,
            (*start, *end),
            json!({"label": label, "error": error, "seconds": seconds}),
        ));
        let mut tracks = BTreeSet::from([None]);
        for span in spans {
            events.extend(on_device(span, Some(id)));
            // A track cannot show overlaps, and another card may do a partition's sums during its quotient.
            if span.device.is_none() || span.name == "quotient" {
                tracks.insert(span.partition);
                let args = json!({"device": span.device});
                events.push(slice((pid, thread(span.partition)), &span.name, (span.start, span.end), args));
            }
        }
        events.extend(tracks.into_iter().map(|partition| {
            let name = partition.map_or("stages".into(), |partition| format!("partition {partition}"));
            title("thread_name", (pid, thread(partition)), &name)
        }));
    }
    json!({"traceEvents": events}).to_string()
}

fn thread(partition: Option<usize>) -> usize {
    partition.map_or(1, |partition| partition + 2)
}

fn title(of: &str, (pid, tid): (usize, usize), name: &str) -> Value {
    json!({"ph": "M", "name": of, "pid": pid, "tid": tid, "args": {"name": name}})
}
