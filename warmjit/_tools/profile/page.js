"use strict";

const facts = JSON.parse(document.getElementById("facts").textContent);
const SIDES = ["cold", "warm"];
const COLOURS = {
  import: "#9aa4af", key: "#17a2b8", fetch: "#2e9e5b", wait: "#5f6b78", specialize: "#e6b422",
  infer: "#f07f2e", codegen: "#d6455d", llvm: "#7a5cd6", nvrtc: "#b85cc9", store: "#8c6d4f",
  load: "#3b7ddd",
};
const STAGES = { original: "Original", specialized: "Specialized", cuda: "CUDA C", ptx: "PTX" };
const BATCH = 250, LANE = 22, MOST_LANES = 12, AXIS = 18;

const byId = (id) => document.getElementById(id);
const decimal = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const ms = (value) => (value ? decimal.format(value) : "-");
const gain = (row) => (row.cold.ms && row.warm.ms ? row.cold.ms / row.warm.ms : 0);
const call = (row) => `${row.name}(${[row.types, row.constants].filter(Boolean).join(", ")})`;

/** Strings among the children become text nodes, and never markup. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function phaseTable(costs) {
  const names = Object.keys(facts.phases).filter((p) => SIDES.some((s) => p in costs[s].phases));
  const heading = (name) => {
    const swatch = element("span", "swatch");
    swatch.style.background = COLOURS[name];
    return element("th", "number", swatch, facts.phases[name]);
  };
  const line = (side) => {
    const values = [...names.map((name) => costs[side].phases[name]), costs[side].ms];
    return element("tr", "", element("th", "", side), ...values.map((v) => element("td", "number", ms(v))));
  };
  const top = element("tr", "", element("th", "", "ms"), ...names.map(heading), element("th", "number", "total"));
  return element("table", "phases", top, ...SIDES.map(line));
}

// The table

const longest = facts.rows.reduce((most, row) => Math.max(most, row.cold.ms), 0);

function bar(row) {
  const made = element("div", "bar");
  let at = 0;
  const stops = Object.entries(row.cold.phases).map(
    ([name, value]) => `${COLOURS[name]} ${at}% ${(at += (100 * value) / row.cold.ms)}%`,
  );
  made.style.width = `${(100 * row.cold.ms) / longest}%`;
  if (stops.length) made.style.background = `linear-gradient(to right, ${stops})`;
  return made;
}

const text = (name, width, key = name) => ({ name, width, value: (row) => row[key], isText: true });
const COLUMNS = [
  text("function", 14, "name"), text("target", 6), text("types", 14), text("constants", 9),
  text("returns", 9),
  { name: "cold ms", width: 7, value: (row) => row.cold.ms, show: ms },
  { name: "own ms", width: 7, value: (row) => row.cold.own, show: ms },
  { name: "warm ms", width: 7.5, value: (row) => row.warm.ms, show: ms },
  { name: "speed-up", width: 7.5, value: gain, show: (v) => (v ? `${v.toFixed(v < 10 ? 1 : 0)}x` : "-") },
  { name: "kB", width: 5, value: (row) => row.size / 1000, show: ms },
  { ...text("phases", 11, "note"), draw: (row) => (row.note ? element("span", "alert", row.note) : bar(row)) },
];
const view = { column: COLUMNS[5], isDescending: true, most: BATCH, open: new Set() };
const lines = new Map();

function details(row) {
  const cell = element("td", "", element("p", "", `${call(row)} -> ${row.returns || "?"}, at ${row.place}`));
  cell.colSpan = COLUMNS.length;
  for (const side of SIDES.filter((side) => row[side].causes.length)) {
    cell.append(element("p", "", `The ${side} run compiled it: ${row[side].causes.join("; ")}`));
  }
  cell.append(phaseTable(row));
  const callees = Object.entries(row.cold.callees).sort((a, b) => b[1] - a[1]);
  if (callees.length) {
    const listed = callees.map(([name, value]) => `${name} ${ms(value)} ms`).join(", ");
    cell.append(element("p", "", `Own time ${ms(row.cold.own)} ms. Callees: ${listed}`));
  }
  const panes = Object.keys(STAGES).filter((stage, at) => at < 2 || stage in row.texts).map((stage) => {
    const source = element("pre", stage, facts.texts[row.texts[stage]] ?? "Its source is not known.");
    return element("div", "", element("h3", "", STAGES[stage]), source);
  });
  cell.append(element("div", "panes", ...panes));
  return element("tr", "details", cell);
}

function toggle(row) {
  const line = lines.get(row), wasOpen = view.open.delete(row);
  if (wasOpen) line.nextSibling.remove();
  else view.open.add(row), line.after(details(row));
  line.setAttribute("aria-expanded", !wasOpen);
}

function lineOf(row) {
  const cells = COLUMNS.map(({ value, show, draw, isText }) => {
    const cell = element("td", isText ? "" : "number", draw?.(row) ?? show?.(value(row)) ?? value(row));
    if (isText) cell.title = value(row);
    return cell;
  });
  const line = element("tr", "row", ...cells);
  line.tabIndex = 0;
  line.setAttribute("aria-expanded", view.open.has(row));
  line.onclick = () => toggle(row);
  line.onkeydown = (event) => event.key === "Enter" && toggle(row);
  lines.set(row, line);
  return line;
}

function chosenRows() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const { value, isText } = view.column, collator = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (isText ? collator.compare(value(a), value(b)) : value(a) - value(b));
  return facts.rows
    .filter((row) => words.every((w) => `${call(row)} ${row.target} ${row.note}`.toLowerCase().includes(w)))
    .sort((a, b) => (view.isDescending ? order(b, a) : order(a, b)));
}

function drawTable() {
  const chosen = chosenRows(), body = document.createElement("tbody");
  for (const row of chosen.slice(0, view.most)) {
    body.append(lineOf(row), ...(view.open.has(row) ? [details(row)] : []));
  }
  byId("rows").tBodies[0].replaceWith(body);
  byId("count").textContent = `${chosen.length.toLocaleString("en")} of ${facts.rows.length.toLocaleString("en")}`;
  byId("more").hidden = chosen.length <= view.most;
  byId("more").textContent = `Show the other ${(chosen.length - view.most).toLocaleString("en")}`;
  for (const { cell } of COLUMNS) cell.removeAttribute("aria-sort");
  view.column.cell.setAttribute("aria-sort", view.isDescending ? "descending" : "ascending");
}

function reveal(row) {
  byId("filter").value = "";
  view.most = Math.max(view.most, chosenRows().indexOf(row) + 1);
  view.open.add(row);
  drawTable();
  lines.get(row).scrollIntoView({ block: "center" });
}

function startTable() {
  for (const column of COLUMNS) {
    const button = element("button", "", column.name);
    button.onclick = () => {
      view.isDescending = view.column === column ? !view.isDescending : !column.isText;
      view.column = column;
      drawTable();
    };
    column.cell = element("th", column.isText ? "" : "number", button);
    column.cell.style.width = `${column.width}%`;
    byId("rows").tHead.rows[0].append(column.cell);
  }
  byId("filter").oninput = drawTable;
  byId("more").onclick = () => ((view.most = Infinity), drawTable());
  drawTable();
}

// The timelines

const zooms = {};

function rangeOf(side) {
  const sides = byId("same-scale").checked ? SIDES : [side];
  return zooms[side] ?? [0, Math.max(...sides.map((each) => facts.timelines[each].ms))];
}

function drawTimeline(side) {
  const canvas = byId(side), { bars, lanes, ms: length } = facts.timelines[side];
  const height = Math.min(Math.max(lanes, 1), MOST_LANES) * LANE + AXIS, width = canvas.clientWidth;
  const [from, to] = rangeOf(side), x = (moment) => ((moment - from) / (to - from)) * width;
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d"), ink = getComputedStyle(canvas).color;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = ink;
  pen.font = "11px system-ui, sans-serif";
  const unit = 10 ** Math.floor(Math.log10((to - from) / 5));
  const step = unit * [1, 2, 5, 10].find((n) => (to - from) / (unit * n) <= width / 90 || n === 10);
  for (let n = Math.ceil(from / step); x(n * step) < width - 40; n++) {
    const label = step < 100 ? `${+(n * step).toFixed(3)} ms` : `${+((n * step) / 1000).toFixed(1)} s`;
    pen.fillRect(x(n * step), height - AXIS, 1, 5);
    pen.fillText(label, x(n * step) + 3, height - 4);
  }
  pen.fillRect(0, height - AXIS, x(length), 1); // The axis ends where the process did.
  // The first pass keeps short bars in sight, and the second puts each colour's true share over it.
  for (const least of [1, 0]) {
    for (const [, lane, phase, , start, span] of bars) {
      const top = (lane % MOST_LANES) * LANE + 2;
      pen.fillStyle = COLOURS[phase];
      pen.fillRect(x(start), top, Math.max(x(start + span) - x(start), least), LANE - 4);
    }
  }
}

function startTimeline(side) {
  const canvas = byId(side);
  const moment = (offset) => {
    const [from, to] = rangeOf(side);
    return from + (offset / canvas.clientWidth) * (to - from);
  };
  const under = ({ offsetX, offsetY }) => {
    const near = (reach) => facts.timelines[side].bars.find(([, lane, , , start, span]) =>
      lane % MOST_LANES === Math.floor(offsetY / LANE) &&
      start <= moment(offsetX + reach) && moment(offsetX - reach) <= start + span);
    return near(0) ?? near(2);
  };
  let pressed = null;
  canvas.onmousedown = (event) => ((pressed = event.offsetX), event.preventDefault());
  canvas.onmousemove = (event) => {
    const [number, , phase, callee, , span] = under(event) ?? [];
    byId("pointed").textContent = phase
      ? `${facts.phases[phase]}${callee && ` of ${callee}`}, ${ms(span)} ms: ${call(facts.rows[number])}`
      : "";
  };
  canvas.onmouseup = (event) => {
    if (pressed !== null && Math.abs(event.offsetX - pressed) > 4) {
      const [from, to] = [moment(pressed), moment(event.offsetX)].sort((a, b) => a - b);
      zooms[side] = [from, Math.max(to, from + 0.01)];
      drawTimeline(side);
    } else if (under(event)) {
      reveal(facts.rows[under(event)[0]]);
    }
    pressed = null;
  };
  canvas.ondblclick = () => (delete zooms[side], drawTimeline(side));
}

byId("headline").textContent = facts.headline;
if (facts.rows.length) {
  document.querySelector("main").hidden = false;
  byId("advice").hidden = !facts.findings.length;
  for (const { what, fix, seconds } of facts.findings) {
    const cost = ` (${seconds.toFixed(2)} s) Fix: ${fix}`;
    byId("findings").append(element("li", "", element("span", "alert", what), cost));
  }
  byId("totals").append(phaseTable(facts.totals));
  startTable();
  SIDES.forEach(startTimeline);
  const drawBoth = () => SIDES.forEach(drawTimeline);
  byId("same-scale").onchange = () => (SIDES.forEach((side) => delete zooms[side]), drawBoth());
  addEventListener("resize", drawBoth);
  drawBoth();
}
