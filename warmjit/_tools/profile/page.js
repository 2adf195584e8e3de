// Draws the profile page: the findings, a timeline for each side, and the table of specializations.
// page.py makes the data. Text from the profiled program must only ever be inserted as text.
"use strict";

const profile = JSON.parse(document.getElementById("data").textContent);

const SIDES = ["cold", "warm"];
const PHASE_COLOURS = {
  import: "#9aa4af",
  key: "#17a2b8",
  fetch: "#2e9e5b",
  wait: "#5f6b78",
  specialize: "#e6b422",
  infer: "#f07f2e",
  codegen: "#d6455d",
  llvm: "#7a5cd6",
  nvrtc: "#b85cc9",
  store: "#8c6d4f",
  load: "#3b7ddd",
};

// Helpers

const byId = (id) => document.getElementById(id);
const oneDecimal = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const numberText = (value) => (value ? oneDecimal.format(value) : "-");
const countText = (count) => count.toLocaleString("en");
const callText = (row) => `${row.name}(${[row.types, row.constants].filter(Boolean).join(", ")})`;
const speedUp = (row) => (row.cold.ms && row.warm.ms ? row.cold.ms / row.warm.ms : 0);
const speedUpText = (value) => (value ? `${value.toFixed(value < 10 ? 1 : 0)}x` : "-");

/** Create an element. Strings among the children become text nodes, and never markup. */
function element(tag, className, ...children) {
  const created = document.createElement(tag);
  if (className) created.className = className;
  created.append(...children);
  return created;
}

/** Create a table of the time in each phase, from an object with a `cold` and a `warm` cost. */
function phaseTable(costs) {
  const phases = Object.keys(profile.phases).filter((phase) =>
    SIDES.some((side) => phase in costs[side].phases),
  );
  const headings = phases.map((phase) => {
    const swatch = element("span", "swatch");
    swatch.style.background = PHASE_COLOURS[phase];
    return element("th", "number", swatch, profile.phases[phase]);
  });
  const head = element("tr", "", element("th", "", "ms"), ...headings, element("th", "number", "total"));
  const lines = SIDES.map((side) => {
    const times = [...phases.map((phase) => costs[side].phases[phase]), costs[side].ms];
    const cells = times.map((time) => element("td", "number", numberText(time)));
    return element("tr", "", element("th", "", side), ...cells);
  });
  return element("table", "phases", head, ...lines);
}

// The table of specializations

/** How many rows are drawn until the reader asks for the others. */
const INITIAL_ROWS = 250;
const STAGE_TITLES = { original: "Original", specialized: "Specialized", cuda: "CUDA C", ptx: "PTX" };
/** These stages get a pane even if their text is missing. */
const SOURCE_STAGES = ["original", "specialized"];
const longestColdMs = profile.rows.reduce((longest, row) => Math.max(longest, row.cold.ms), 0);

/** Create a bar as long as a row's cold time, with a stripe for each phase. */
function phaseBar(row) {
  const stripes = [];
  let start = 0;
  for (const [phase, time] of Object.entries(row.cold.phases)) {
    const end = start + (100 * time) / row.cold.ms;
    stripes.push(`${PHASE_COLOURS[phase]} ${start}% ${end}%`);
    start = end;
  }
  const bar = element("div", "bar");
  bar.style.width = `${(100 * row.cold.ms) / longestColdMs}%`;
  if (stripes.length) bar.style.background = `linear-gradient(to right, ${stripes.join(",")})`;
  return bar;
}

// A column has a `width` in percent, a `value` that rows are sorted by, and a cell's `content`.

function textColumn(name, width, value, content = value) {
  return { name, width, value, content, isText: true };
}

function numberColumn(name, width, value, format = numberText) {
  return { name, width, value, content: (row) => format(value(row)), isText: false };
}

const noteOrBar = (row) => (row.note ? element("span", "alert", row.note) : phaseBar(row));
const COLUMNS = [
  textColumn("function", 14, (row) => row.name),
  textColumn("target", 6, (row) => row.target),
  textColumn("types", 14, (row) => row.types),
  textColumn("constants", 9, (row) => row.constants),
  textColumn("returns", 9, (row) => row.returns),
  numberColumn("cold ms", 7, (row) => row.cold.ms),
  numberColumn("own ms", 7, (row) => row.cold.own),
  numberColumn("warm ms", 7.5, (row) => row.warm.ms),
  numberColumn("speed-up", 7.5, speedUp, speedUpText),
  numberColumn("kB", 5, (row) => row.size / 1000),
  textColumn("phases", 11, (row) => row.note, noteOrBar),
];

/** What the reader has chosen to see in the table. */
const view = {
  sortColumn: COLUMNS.find((column) => column.name === "cold ms"),
  isDescending: true,
  maxRows: INITIAL_ROWS,
  openRows: new Set(),
};
/** The <tr> that was last drawn for each row, and the <th> of each column. */
const rowElements = new Map();
const headingElements = new Map();

/** Create the panes with a row's source and generated code. */
function codePanes(row) {
  const stages = Object.keys(STAGE_TITLES).filter(
    (stage) => SOURCE_STAGES.includes(stage) || stage in row.texts,
  );
  const panes = stages.map((stage) => {
    const code = profile.texts[row.texts[stage]] ?? "Its source is not known.";
    return element("div", "", element("h3", "", STAGE_TITLES[stage]), element("pre", stage, code));
  });
  return element("div", "panes", ...panes);
}

/** Create the <tr> that appears below an open row. */
function detailsElement(row) {
  const cell = element("td", "");
  const addParagraph = (text) => cell.append(element("p", "", text));
  cell.colSpan = COLUMNS.length;
  addParagraph(`${callText(row)} -> ${row.returns || "?"}, at ${row.place}`);
  for (const side of SIDES) {
    const causes = row[side].causes;
    if (causes.length) addParagraph(`The ${side} run compiled it: ${causes.join("; ")}`);
    if (row[side].reuse) addParagraph(`For it, the ${side} run ${row[side].reuse}.`);
  }
  cell.append(phaseTable(row));
  const callees = Object.entries(row.cold.callees)
    .sort(([, first], [, second]) => second - first)
    .map(([name, time]) => `${name} ${numberText(time)} ms`);
  if (callees.length) {
    addParagraph(`Own time ${numberText(row.cold.own)} ms. Callees: ${callees.join(", ")}`);
  }
  cell.append(codePanes(row));
  return element("tr", "details", cell);
}

function toggleDetails(row) {
  const line = rowElements.get(row);
  if (view.openRows.has(row)) {
    view.openRows.delete(row);
    line.nextSibling.remove();
  } else {
    view.openRows.add(row);
    line.after(detailsElement(row));
  }
  line.setAttribute("aria-expanded", view.openRows.has(row));
}

function rowElement(row) {
  const cells = COLUMNS.map((column) => {
    const cell = element("td", column.isText ? "" : "number", column.content(row));
    if (column.isText) cell.title = column.value(row); // A long text is cut off in its cell.
    return cell;
  });
  const line = element("tr", "row", ...cells);
  line.tabIndex = 0;
  line.setAttribute("aria-expanded", view.openRows.has(row));
  line.onclick = () => toggleDetails(row);
  line.onkeydown = (event) => {
    if (event.key === "Enter") toggleDetails(row);
  };
  rowElements.set(row, line);
  return line;
}

/** Return the rows that contain every word of the filter, in the chosen order. */
function matchingRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = (row) => {
    const text = `${callText(row)} ${row.target} ${row.note}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const { value, isText } = view.sortColumn;
  const collator = new Intl.Collator("en", { numeric: true }); // It puts n=2 before n=10.
  const compare = (a, b) => (isText ? collator.compare(value(a), value(b)) : value(a) - value(b));
  return profile.rows.filter(matches).sort((a, b) => (view.isDescending ? compare(b, a) : compare(a, b)));
}

function drawTable() {
  const rows = matchingRows();
  const body = element("tbody", "");
  for (const row of rows.slice(0, view.maxRows)) {
    body.append(rowElement(row));
    if (view.openRows.has(row)) body.append(detailsElement(row));
  }
  byId("rows").tBodies[0].replaceWith(body);
  byId("count").textContent = `${countText(rows.length)} of ${countText(profile.rows.length)}`;
  byId("more").hidden = rows.length <= view.maxRows;
  byId("more").textContent = `Show the other ${countText(rows.length - view.maxRows)}`;
  for (const heading of headingElements.values()) heading.removeAttribute("aria-sort");
  const direction = view.isDescending ? "descending" : "ascending";
  headingElements.get(view.sortColumn).setAttribute("aria-sort", direction);
}

/** Open a row and scroll to it, even if the filter or the limit on rows was hiding it. */
function revealRow(row) {
  byId("filter").value = "";
  view.maxRows = Math.max(view.maxRows, matchingRows().indexOf(row) + 1);
  view.openRows.add(row);
  drawTable();
  rowElements.get(row).scrollIntoView({ block: "center" });
}

/** Sort by a column, with the largest number or the first text on top, or else reverse the order. */
function sortBy(column) {
  view.isDescending = view.sortColumn === column ? !view.isDescending : !column.isText;
  view.sortColumn = column;
  drawTable();
}

function setUpTable() {
  for (const column of COLUMNS) {
    const button = element("button", "", column.name);
    button.onclick = () => sortBy(column);
    const heading = element("th", column.isText ? "" : "number", button);
    heading.style.width = `${column.width}%`;
    headingElements.set(column, heading);
    byId("rows").tHead.rows[0].append(heading);
  }
  byId("filter").oninput = drawTable;
  byId("more").onclick = () => {
    view.maxRows = Infinity;
    drawTable();
  };
  drawTable();
}

// The timelines. Times are in milliseconds, and sizes in CSS pixels.

const LANE_HEIGHT = 22;
const AXIS_HEIGHT = 18;
/** Each thread has a lane. Past this many, threads share lanes. */
const MAX_LANES = 12;
const MIN_TICK_DISTANCE = 90;
/** A press that moves further than this is a drag, and not a click. */
const DRAG_DISTANCE = 4;

/** The bars of each side, decoded from the compact lists that page.py writes. */
const bars = {};
for (const side of SIDES) {
  bars[side] = profile.timelines[side].bars.map(([rowIndex, lane, phase, callee, start, length]) => ({
    row: profile.rows[rowIndex],
    lane: lane % MAX_LANES,
    phase,
    callee,
    start,
    length,
  }));
}
/** The range of time of each side that the reader has zoomed into. */
const zooms = new Map();

/** Return the first and the last moment that a side's timeline shows. */
function visibleRange(side) {
  const sides = byId("same-scale").checked ? SIDES : [side];
  return zooms.get(side) ?? [0, Math.max(...sides.map((each) => profile.timelines[each].ms))];
}

/** Return a round interval between the ticks of an axis, which leaves space for their labels. */
function tickInterval(duration, width) {
  const unit = 10 ** Math.floor(Math.log10(duration / 5));
  const fits = (factor) => duration / (unit * factor) <= width / MIN_TICK_DISTANCE;
  return unit * ([1, 2, 5].find(fits) ?? 10);
}

function tickLabel(moment, interval) {
  return interval < 100 ? `${Number(moment.toFixed(3))} ms` : `${Number((moment / 1000).toFixed(1))} s`;
}

function drawTimeline(side) {
  const canvas = byId(side);
  const timeline = profile.timelines[side];
  const axisTop = Math.min(Math.max(timeline.lanes, 1), MAX_LANES) * LANE_HEIGHT;
  const height = axisTop + AXIS_HEIGHT;
  const width = canvas.clientWidth;
  const [from, to] = visibleRange(side);
  const xOf = (moment) => ((moment - from) / (to - from)) * width;

  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);

  context.fillStyle = getComputedStyle(canvas).color;
  context.font = "11px system-ui, sans-serif";
  const interval = tickInterval(to - from, width);
  for (let tick = Math.ceil(from / interval); xOf(tick * interval) < width - 40; tick++) {
    const moment = tick * interval;
    context.fillRect(xOf(moment), axisTop, 1, 5);
    context.fillText(tickLabel(moment, interval), xOf(moment) + 3, height - 4);
  }
  context.fillRect(0, axisTop, xOf(timeline.ms), 1); // The axis ends where the process did.

  // The first pass widens short bars so that they can be seen. The second draws every bar at its
  // true width on top, so that a crowd of short bars does not hide the long ones.
  for (const minWidth of [1, 0]) {
    for (const bar of bars[side]) {
      const left = xOf(bar.start);
      const barWidth = Math.max(xOf(bar.start + bar.length) - left, minWidth);
      context.fillStyle = PHASE_COLOURS[bar.phase];
      context.fillRect(left, bar.lane * LANE_HEIGHT + 2, barWidth, LANE_HEIGHT - 4);
    }
  }
}

/** Return the moment at a horizontal position in a side's timeline. */
function momentAt(side, x) {
  const [from, to] = visibleRange(side);
  return from + (x / byId(side).clientWidth) * (to - from);
}

/** Return the bar under the mouse, or else one within two pixels of it, if there is any. */
function barAt(side, { offsetX, offsetY }) {
  const lane = Math.floor(offsetY / LANE_HEIGHT);
  const within = (pixels) => {
    const earliest = momentAt(side, offsetX - pixels);
    const latest = momentAt(side, offsetX + pixels);
    return bars[side].find(
      (bar) => bar.lane === lane && bar.start <= latest && earliest <= bar.start + bar.length,
    );
  };
  return within(0) ?? within(2);
}

function barText(bar) {
  const callee = bar.callee ? ` of ${bar.callee}` : "";
  return `${profile.phases[bar.phase]}${callee}, ${numberText(bar.length)} ms: ${callText(bar.row)}`;
}

/** Make a timeline describe the bar under the mouse, open its row on a click, and zoom on a drag. */
function setUpTimeline(side) {
  const canvas = byId(side);
  let pressedX = null;
  canvas.onmousedown = (event) => {
    pressedX = event.offsetX;
    event.preventDefault(); // A drag would otherwise select text.
  };
  canvas.onmousemove = (event) => {
    const bar = barAt(side, event);
    byId("pointed").textContent = bar ? barText(bar) : "";
  };
  canvas.onmouseup = (event) => {
    if (pressedX !== null && Math.abs(event.offsetX - pressedX) > DRAG_DISTANCE) {
      const from = momentAt(side, Math.min(pressedX, event.offsetX));
      const to = momentAt(side, Math.max(pressedX, event.offsetX));
      zooms.set(side, [from, Math.max(to, from + 0.01)]);
      drawTimeline(side);
    } else {
      const bar = barAt(side, event);
      if (bar) revealRow(bar.row);
    }
    pressedX = null;
  };
  canvas.ondblclick = () => {
    zooms.delete(side);
    drawTimeline(side);
  };
}

function setUpTimelines() {
  const drawBoth = () => SIDES.forEach(drawTimeline);
  SIDES.forEach(setUpTimeline);
  byId("same-scale").onchange = () => {
    zooms.clear();
    drawBoth();
  };
  addEventListener("resize", drawBoth);
  drawBoth();
}

// The page

/** Create a table with a bar for the time of each candidate, or the reason why it has none. */
function trialTable(trials) {
  const longest = Math.max(...trials.map((trial) => trial.seconds));
  const lines = trials.map(({ label, seconds, rejected, is_best: isBest }) => {
    const bar = element("div", "bar");
    bar.style.width = `${(100 * seconds) / longest}%`;
    const time = element("td", "number", seconds ? `${numberText(seconds * 1e6)} \u00b5s` : "-");
    const plot = element("td", rejected ? "alert" : "", rejected || bar);
    return element("tr", isBest ? "winner" : "", element("td", "", label), time, plot);
  });
  return element("table", "trials", ...lines);
}

function drawTunings() {
  byId("tunings").hidden = !profile.tunings.length;
  for (const { title, trials } of profile.tunings) {
    byId("tunings").append(element("h3", "", title), trialTable(trials));
  }
}

function drawFindings() {
  byId("advice").hidden = !profile.findings.length;
  for (const { what, fix, seconds } of profile.findings) {
    const costAndFix = ` (${seconds.toFixed(2)} s) Fix: ${fix}`;
    byId("findings").append(element("li", "", element("span", "alert", what), costAndFix));
  }
}

byId("headline").textContent = profile.headline;
if (profile.rows.length) {
  document.querySelector("main").hidden = false;
  drawFindings();
  drawTunings();
  byId("totals").append(phaseTable(profile.totals));
  setUpTable();
  setUpTimelines();
}
