"use strict";
// Draws the timeline: a track for each device, and for each job its stages and its partitions.

const MAX_DRAWN_JOBS = 24;
const COLOURS = {
  waiting: ["queue"],
  reading: ["upload", "read", "check"],
  loading: ["load", "loading"],
  synthesis: ["synthesis"],
  proving: ["proving", "backup"],
  quotient: ["quotient"],
  sums: ["wide_sums", "bit_sums"],
  verifying: ["verify", "aggregate"],
};

/** Strings become text nodes, never markup. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function swatch(colour, title) {
  const node = element("i", { title });
  node.style.background = `var(--${colour})`;
  return node;
}

function legend() {
  return Object.keys(COLOURS).map((colour) => element("li", {}, swatch(colour, ""), colour));
}

function track(spans, { from, now }, className) {
  const percent = (seconds) => `${(100 * seconds) / (now - from)}%`;
  const bar = ({ name, partition, device, start, end, job }) => {
    const left = Math.max(start, from);
    const right = end ?? now;
    const facts = [name.replace("_", " "), `${(right - start).toFixed(3)} s`, job];
    facts.push(partition !== null && `partition ${partition}`, device !== null && `device ${device}`);
    const colour = Object.keys(COLOURS).find((it) => COLOURS[it].includes(name.split(" ")[0]));
    const node = swatch(colour, facts.filter(Boolean).join(", "));
    Object.assign(node.style, { left: percent(left - from), width: percent(right - left) });
    return node;
  };
  return element("div", { className }, ...spans.filter(({ end }) => (end ?? now) > from).map(bar));
}

function row(className, { name = "", detail = "" }, ...tracks) {
  const title = element("span", { title: detail }, name, element("small", {}, detail));
  return element("div", { className }, title, element("div", {}, ...tracks));
}

function jobRow(job, period) {
  const stages = job.spans.filter(({ partition, device }) => partition === null && device === null);
  const count = Math.max(0, ...job.spans.map(({ partition }) => (partition ?? -1) + 1));
  const partitions = Array.from({ length: count }, (_, index) => job.spans.filter((span) => span.partition === index));
  const tracks = partitions.map((spans) => track(spans, period, "track partition"));
  const title = { name: `#${job.id.split("-").pop()} ${job.circuit}`, detail: job.label };
  return row("row job", title, track(stages, period, "track"), ...tracks);
}

function timeline({ now, jobs, loads }, devices, seconds) {
  const period = { from: now - seconds, now };
  const work = [...loads, ...jobs.flatMap((job) => job.spans.map((span) => ({ ...span, job: job.id })))];
  const deviceRow = (_, index) =>
    row("row", { name: `device ${index}` }, track(work.filter(({ device }) => device === index), period, "track"));
  const tick = (part) => element("span", {}, part ? `−${(seconds * part) / 3} s` : "now");
  const shown = jobs.filter(({ end }) => (end ?? now) > period.from);
  // A long queue must not push out the jobs that are being worked on.
  const isBegun = (job) => job.spans.some(({ partition }) => partition !== null);
  const drawn = new Set([...shown.filter(isBegun).reverse(), ...shown].slice(0, MAX_DRAWN_JOBS));
  const note = shown.length ? `${shown.length - drawn.size} more jobs are in the table.` : "No job in this time.";
  return [
    row("row", {}, element("div", { className: "axis" }, ...[3, 2, 1, 0].map(tick))),
    ...devices.map(deviceRow),
    ...shown.filter((job) => drawn.has(job)).map((job) => jobRow(job, period)),
    ...(shown.length && shown.length === drawn.size ? [] : [row("row", {}, note)]),
  ];
}
