// The run console. Everything from the server goes into the page as text, never as markup.

const POLL_MS = 1000;
const STATUSES = ["completed", "skipped", "running", "failed", "stopped", "queued"];
const SVG_TAGS = new Set(["svg", "g", "rect", "text", "path", "line"]);

// A run of null follows the latest.
const chosen = { plan: null, run: null, task: null, log: "run.log" };
let shownTask = null;
let refusal = null;
let latestRefresh = 0;

const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const words = (status) => status.replace("_", " ");
const statusOf = (task) => (task.skipped ? "skipped" : task.status);
const clock = (instant) => new Date(instant).toLocaleString();

function make(tag, { onclick, ...attributes } = {}, ...children) {
  const node = document.createElementNS(`http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.onclick = onclick ?? null;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

// What has not changed stays, with its focus and its selected text.
function show(id, ...children) {
  const draft = make("div", {}, children);
  if (draft.innerHTML !== byId(id).innerHTML) byId(id).replaceChildren(...draft.childNodes);
}

async function call(path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(`api/${path}`, { headers, method: body ? "POST" : "GET", body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { status: response.status });
  return answer;
}

function choose(choice) {
  Object.assign(chosen, choice);
  refresh();
}

async function act(path, body) {
  refusal = await call(path, { plan: chosen.plan, ...body }).then(() => null, (error) => error.message);
  choose({ run: null });
}

const dot = (status) => make("span", { class: `dot ${status}` });

function planTabs(plans) {
  return Object.entries(plans).map(([plan, state]) => {
    const status = state.is_running ? "running" : state.failure ? "failed" : state.is_stale ? "stopped" : null;
    const onclick = () => choose({ plan, run: null, task: null });
    return make("button", { "aria-current": plan === chosen.plan, onclick }, status && dot(status), plan);
  });
}

function grid(runs, run) {
  const names = new Set(runs.flatMap((run) => run.tasks.map((task) => task.name)));
  const columns = runs.toReversed().map((run) => [run, new Map(run.tasks.map((task) => [task.name, task]))]);
  const cell = ({ process_id, started_at }, task) => make("button", {
    class: `cell ${statusOf(task)}`,
    title: `${task.name} in run ${process_id}, ${clock(started_at)}: ${words(statusOf(task))}`,
    "aria-current": process_id === run.process_id && task.name === chosen.task,
    onclick: () => choose({ run: process_id === runs[0].process_id ? null : process_id, task: task.name }),
  });
  return make("table", {}, [...names].map((name) => make("tr", {},
    make("th", { scope: "row", title: name }, name),
    columns.map(([run, tasks]) => make("td", {}, tasks.has(name) && cell(run, tasks.get(name)))))));
}

function timeline(run) {
  const [left, width, height] = [160, Math.max(byId("timeline").clientWidth - 225, 100), 22];
  const since = (instant) => Math.max(0, (new Date(instant) - new Date(run.started_at)) / 1000);
  const bars = new Map(run.tasks.map((task, row) => {
    const start = task.started_at ? since(task.started_at) : 0;
    const isEarlier = new Date(task.started_at) < new Date(run.started_at);
    const end = task.status === "running" ? since(Date.now()) : isEarlier ? 0 : start + task.seconds;
    return [task.name, { task, start, end, y: row * height + height / 2 }];
  }));
  const total = Math.max(0.01, ...[...bars.values()].map((bar) => bar.end));
  const x = (seconds) => left + (seconds / total) * width;
  const bottom = bars.size * height;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    make("line", { x1: x(share * total), x2: x(share * total), y1: 0, y2: bottom }),
    make("text", { class: "quiet", x: x(share * total), y: bottom + 14, "text-anchor": "middle" }, `${(share * total).toFixed(2)} s`),
  ]);
  const link = (from, to) => make("path", {
    d: `M${x(Math.min(from.end, to.start))},${from.y} V${to.y} H${x(to.start)}`,
  });
  const links = [...bars.values()].filter((bar) => bar.task.started_at)
    .map((bar) => bar.task.after.filter((name) => bars.has(name)).map((name) => link(bars.get(name), bar)));
  const rows = [...bars.values()].map(({ task, start, end, y }) => make("g", { onclick: () => choose({ task: task.name }) },
    make("rect", { x: 0, y: y - height / 2, width: left - 8, height, rx: 4, class: task.name === chosen.task ? "chosen" : "" }),
    make("text", { x: 4, y: y + 4 }, task.name.length > 22 ? `…${task.name.slice(-21)}` : task.name),
    make("rect", { class: statusOf(task), x: x(start), y: y - 6, width: Math.max(3, x(end) - x(start)), height: 12, rx: 3 }),
    make("text", { class: "quiet", x: x(end) + 8, y: y + 4 }, task.started_at ? `${(end - start).toFixed(2)} s` : words(task.status))));
  return make("svg", { height: bottom + 20, role: "img", "aria-label": "When each task ran" }, ticks, links, rows);
}

function bar(label, value, max, text) {
  return make("div", { class: "rate" }, make("span", {}, label), make("progress", { value, max, "aria-label": label }), make("span", {}, text));
}

function details(task, progress) {
  const rates = task.tables.filter((table) => table.rows_read > 0).map((table) => {
    const max = Math.max(table.read_rows_per_s, table.write_rows_per_s, 1);
    return [
      bar("Read", table.read_rows_per_s, max, `${count(table.read_rows_per_s)} rows/s`),
      bar("Write", table.write_rows_per_s, max, `${count(table.write_rows_per_s)} rows/s`),
    ];
  });
  const reasons = [
    task.after.length > 0 && `after ${task.after.join(", ")}`,
    task.steps.length > 0 && `steps: ${task.steps.join(", ")}`,
    task.reasons,
    task.tables.map((table) => [table.reasons, table.rows_read > 0 && table.bottleneck && `bottleneck: ${table.bottleneck}`]),
  ];
  return [
    make("p", {}, dot(statusOf(task)), make("strong", {}, words(statusOf(task))), `: ${task.reason}`),
    progress && bar("Rows", progress.rows, Math.max(progress.estimated_rows ?? 0, progress.rows, 1), `${count(progress.rows)} so far`),
    rates,
    make("ul", {}, reasons.flat(Infinity).filter(Boolean).map((reason) => make("li", {}, reason))),
  ];
}

async function load() {
  const status = await call("status");
  if (!Object.hasOwn(status.plans, chosen.plan)) chosen.plan = (await call("runs?limit=1&brief=true"))[0]?.plan;
  if (!Object.hasOwn(status.plans, chosen.plan)) chosen.plan = "default";
  const runs = await call(`runs?brief=true&plan=${encodeURIComponent(chosen.plan)}`);
  const id = (runs.find((run) => run.process_id === chosen.run) ?? runs[0])?.process_id;
  if (!id) return { status, runs, logs: [] };
  const [run, logs] = await Promise.all([call(`runs/${id}`), call(`runs/${id}/logs`)]);
  if (!logs.includes(chosen.log)) chosen.log = "run.log";
  const log = logs.includes(chosen.log) && await call(`runs/${id}/logs/${encodeURIComponent(chosen.log)}`);
  return { status, runs, run, logs, log };
}

function render({ status, runs, run, logs, log }) {
  const plan = status.plans[chosen.plan];
  const canGoOn = !plan.is_running && ["failed", "stopped"].includes(runs[0]?.status);
  const task = run?.tasks.find((task) => task.name === chosen.task)
    ?? run?.tasks.find((task) => ["failed", "running"].includes(task.status)) ?? run?.tasks[0];
  shownTask = task?.name;
  const storage = { file: "in a file", memory: "purely in memory", pageable: "in memory, pageable" }[status.storage];
  show("store", storage && `The store is ${status.is_loading ? "loading" : storage}`);
  show("plans", planTabs(status.plans));
  show("schedule", plan.is_stale && "Stale. ", plan.queued ? "Queued" : plan.next_run_at && `Next: ${clock(plan.next_run_at)}`);
  show("grid", run ? grid(runs, run) : "There has been no run.");
  show("run-title", run ? `Run ${run.process_id}` : "Timeline");
  show("run-facts", run && [dot(run.status), `${run.status}, ${clock(run.started_at)}`, run.attempts > 1 && `, attempt ${run.attempts}`]);
  show("timeline", run && timeline(run));
  show("task-title", task?.name ?? "Task");
  show("task", task && details(task, plan.process_id === run.process_id && Object.hasOwn(plan.progress, task.name) && plan.progress[task.name]));
  show("logs", logs.map((name) => make("option", {}, name)));
  byId("logs").value = chosen.log;
  show("log", log);
  byId("run").disabled = plan.is_running;
  byId("stop").disabled = !plan.is_running;
  byId("restart").disabled = !canGoOn;
  byId("mark").disabled = !canGoOn || run.process_id !== runs[0].process_id || task?.status === "completed";
  return [refusal, status.file_error, runs[0]?.status !== "failed" && !plan.is_running && plan.failure];
}

async function refresh() {
  const turn = ++latestRefresh;
  const loaded = await load().catch((error) => error);
  if (turn !== latestRefresh) return;
  const isLocked = loaded.status === 401;
  byId("login").hidden = !isLocked;
  byId("main").hidden = isLocked;
  const failure = isLocked ? sessionStorage.token && "That token is wrong." : `The server can't be read: ${loaded.message}`;
  const problems = (loaded instanceof Error ? [failure] : render(loaded)).filter(Boolean);
  show("problem", problems.join("\n"));
  byId("problem").hidden = problems.length === 0;
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  refresh();
};
byId("run").onclick = () => act("runs", { launch: "run" });
byId("restart").onclick = () => act("runs", { launch: "restart" });
byId("stop").onclick = () => act("operations", { operation: "stop" });
byId("mark").onclick = () => act("operations", { operation: "mark_completed", tasks: [shownTask] });
byId("logs").onchange = (event) => choose({ log: event.target.value });
show("legend", STATUSES.map((status) => make("span", {}, dot(status), status === "queued" ? "not run" : status)));

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
