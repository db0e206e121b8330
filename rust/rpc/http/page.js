// Polls the daemon, and fills in the page around the timeline.

const STAGES = ["upload", "queue", "read", "check", "load", "synthesis", "device", "verify"];
const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const size = (bytes) => (bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

function summary({ host, version, uptime_seconds: up, totals, retries, memory }) {
  const total = (outcome) => sum(Object.values(totals).map((kind) => kind[outcome]));
  return [
    `${host}, version ${version}`,
    `Up ${Math.floor(up / 3600)} h ${Math.floor(up / 60) % 60} min`,
    `${total("completed")} proved, ${total("failed")} failed, ${total("cancelled")} cancelled, ${retries} retries`,
    `RAM ${size(memory.resident_bytes)}, budget ${size(memory.budget_bytes)}`,
  ].join(" · ");
}

function notices({ stopping, test_params_allowed: testParams, digests, prepared_errors: preparedErrors, files, readiness, unready_reasons: unready }) {
  const damaged = Object.keys(digests).filter((circuit) => digests[circuit] === "wrong");
  const unprovable = Object.entries(readiness).filter(([, circuit]) => circuit.in_use && !circuit.ready);
  return [
    unready.length > 0 && `Not ready: ${unready.join("; ")}.`,
    ...unprovable.map(([id, { reason }]) => !stopping && !unready.includes(`${id}: ${reason}`) && `${id} cannot be proved: ${reason}.`),
    stopping && "Stopping: only PoSts are admitted.",
    testParams && "Test parameters are allowed. No network accepts proofs made with them.",
    ...damaged.map((circuit) => `The parameter file of ${circuit} is damaged, and must be fetched again.`),
    ...Object.values(preparedErrors).map((error) => `A prepared file cannot be used: ${error}`),
    ...files.map(({ path, stalled_seconds: seconds }) => seconds && `A read of ${path} has stalled for ${Math.round(seconds)} s.`),
    ...files.map(({ failed_reads: count, last_failure: last }) => last && `Failed reads: ${count}. The last: ${last}`),
  ].filter(Boolean);
}

function placement({ circuit, resident_bytes: resident, streamed_bytes: streamed, pinned_bytes: pinned, compact }) {
  const places = [[resident, "on the card"], [pinned, "streamed from RAM"], [streamed - pinned, "read from the file"]];
  const used = places.filter(([bytes]) => bytes > 0).map(([bytes, place]) => `${size(bytes)} ${place}`);
  if (compact) used.push("compact workspace");
  return `${circuit}: ${pinned === null ? "loading" : used.join(", ") || "in RAM"}`;
}

function sensors({ celsius, watts, throttled_by: causes, pcie_link: link, best_pcie_link: best }) {
  const name = ({ generation, lanes }) => `${generation}.0 x${lanes}`;
  const troubles = (causes ?? []).filter((cause) => cause !== "power_limit");
  const parts = [
    celsius !== null && `${celsius} °C`,
    watts !== null && `${Math.round(watts)} W${causes?.includes("power_limit") ? ", its limit" : ""}`,
    link && `PCIe ${name(link)}${best && name(best) !== name(link) ? ` (at best ${name(best)})` : ""}`,
    ...troubles.map((cause) => `Throttled by ${cause}`),
  ];
  return element("p", { className: troubles.length > 0 ? "bad" : "" }, parts.filter(Boolean).join(" · "));
}

function costTable(costs) {
  const row = (tag, texts) => element("tr", {}, ...texts.map((text) => element(tag, {}, text)));
  const cells = ([kind, cost]) => [kind, cost.proofs_per_hour.toFixed(1), cost.device_seconds.toFixed(2), cost.joules?.toFixed(0) ?? "", String(cost.more_per_day)];
  const headings = ["kind", "proofs an hour", "device seconds for one", "joules for one", "more a day would fit"];
  return [row("th", headings), ...Object.entries(costs).map((entry) => row("td", cells(entry)))];
}

function deviceCard(device, index) {
  const state = device.benched ? "Benched" : device.job ? `Proving ${device.job}` : "Idle";
  const memory = device.total_bytes ? ` · ${size(device.free_bytes)} of ${size(device.total_bytes)} free` : "";
  const faults = `Faults: ${sum(Object.values(device.faults))}. The last: ${device.last_fault}`;
  return element(
    "article",
    {},
    element("h3", {}, `Device ${index}: ${device.name}`),
    element("p", { className: device.benched ? "bad" : "" }, state + memory),
    ...(device.sensors ? [sensors(device.sensors)] : []),
    ...device.placements.map((it) => element("p", {}, placement(it))),
    ...(device.last_fault ? [element("p", { className: "bad" }, faults)] : []),
  );
}

function jobState(job, active) {
  if (!active) return job.error ? job.error.split(":")[0] : "proved";
  const done = active.partitions.filter((partition) => partition.device_seconds !== null).length;
  return active.phase === "proving" ? `proving ${done}/${active.partitions.length}` : active.phase;
}

function jobTable({ now, jobs }, status) {
  const rows = (job) => {
    const active = job.end === null && (status.jobs.find(({ id }) => id === job.id) ?? { phase: "", partitions: [] });
    const times = STAGES.map((stage) => job.seconds[stage] ?? 0);
    // A stage's time is known only when the stage ends, so an active job has no longest stage yet.
    const longest = active ? null : times.indexOf(Math.max(...times));
    const cells = [
      ...[job.id, job.circuit, job.miner === null ? "" : `f0${job.miner}`, String(job.sector ?? ""), job.label].map((text) => element("td", { title: text }, text)),
      element("td", { className: job.error ? "bad" : "" }, jobState(job, active)),
      ...times.map((time, index) => element("td", { className: index === longest ? "longest" : "" }, time ? time.toFixed(2) : "")),
      element("td", {}, ((job.end ?? now) - job.start).toFixed(2)),
    ];
    const error = job.error ? [element("tr", {}, element("td", { colSpan: cells.length, className: "error" }, job.error))] : [];
    return [element("tr", {}, ...cells), ...error];
  };
  const headings = ["job", "circuit", "miner", "sector", "label", "state", ...STAGES, "total"].map((name) => element("th", {}, name));
  return [element("tr", {}, ...headings), ...[...jobs].reverse().flatMap(rows)];
}

async function refresh() {
  const show = (texts) => byId("notices").replaceChildren(...texts.map((text) => element("li", {}, text)));
  const seconds = Number(byId("window").value);
  try {
    const answer = await fetch(`page/${seconds}`, { signal: AbortSignal.timeout(5000) });
    const { status, timeline: history } = await answer.json();
    byId("summary").textContent = summary(status);
    byId("devices").replaceChildren(...status.devices.map(deviceCard));
    byId("costs").replaceChildren(...costTable(status.costs));
    byId("timeline").replaceChildren(...timeline(history, status.devices, seconds));
    byId("jobs").replaceChildren(...jobTable(history, status));
    show(notices(status));
  } catch (error) {
    show([`The daemon does not answer (${error.message}). This is what it last showed.`]);
  }
}

async function poll() {
  if (!byId("paused").checked && !document.hidden) await refresh();
  setTimeout(poll, 1000);
}

byId("legend").append(...legend());
byId("window").addEventListener("change", refresh);
poll();
