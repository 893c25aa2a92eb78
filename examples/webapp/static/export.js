// Whatever the server sends is put in the page with textContent, so it stays text.
const $ = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const labels = { waiting: "Waiting for a worker", scheduled: "Waiting to resume", running: "Running", succeeded: "Done", failed: "Failed", canceled: "Canceled" };
const isFinal = (state) => ["succeeded", "failed", "canceled"].includes(state);

// An error may come from a proxy or a middleware, whose text is not meant for people.
const reasons = {
  403: "You have been logged out. Reload the page to log in.",
  404: "The export has expired, or you have been logged out.",
  429: "There were too many requests. Wait a minute.",
};

let job = null; // the export on the page: its URL, its stream of events, and whether it has ended
let starting = false;
let looks = 0;

// send returns the answer to a request, or throws an error that a person can read.
// It tries again while a worker is being replaced, or the first try is still running.
async function send(url, options, tries) {
  for (let tried = 1; ; tried++) {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(5000) }).catch(() => null);
    if (response?.ok) return response;
    if (tried === tries || (response && ![409, 502, 503].includes(response.status))) {
      if (!response) throw new Error("The connection to the site is lost.");
      throw new Error(reasons[response.status] ?? `The site could not answer (error ${response.status}).`);
    }
    await sleep(500 * tried);
  }
}

// say leaves the same text alone, or a screen reader would read it out again.
function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function setButtons() {
  const running = job !== null && !job.ended;
  $("start").disabled = starting || running;
  $("cancel").disabled = !running;
}

function show({ state, progress, error, result }) {
  job.ended = isFinal(state);
  if (job.ended) job.events.close();
  setButtons();
  $("job").hidden = false;
  $("bar").value = progress.total ? progress.done / progress.total : 0;
  say("state", labels[state] ?? state);
  say("detail", state === "failed" ? `· ${error}` : progress.total ? `· ${progress.done} of ${progress.total} rows · ${progress.message}` : "");
  $("download").hidden = !result;
  if (result) $("download").href = URL.createObjectURL(new Blob([result], { type: "text/csv" }));
}

// follow puts the export with that id on the page. A stream that ends reconnects by
// itself, but one that was refused, as by a rate limit, has to be opened again.
function follow({ id, ended }) {
  const url = id && `/jobs/${encodeURIComponent(id)}`;
  if (url !== job?.url) {
    job?.events.close();
    job = url ? { url, ended: false } : null;
    $("job").hidden = true;
  }
  if (job && !(ended && job.ended) && (!job.events || job.events.readyState === EventSource.CLOSED)) {
    job.events = new EventSource(`${url}/events`);
    job.events.onmessage = ({ data }) => show(JSON.parse(data));
  }
  setButtons();
}

// look asks which export is the user's latest, so every tab shows the same one. It
// repeats, and so also notices a connection that has been lost or has gone silent.
async function look() {
  const mine = ++looks;
  // A browser has only six connections to a site, so hidden tabs give theirs up.
  if (document.hidden) return job?.events.close();
  const latest = await send("/exports/latest", {}, 2).then((response) => response.json()).catch((error) => ({ error }));
  if (mine !== looks) return; // a later look has a newer answer
  say("connection", latest.error ? `${latest.error.message} This page may be out of date.` : "");
  if (latest.error) job?.events.close(); // it may have gone silent, and would then never reconnect
  else follow(latest);
  setTimeout(() => mine === looks && look(), 2000);
}

// post says why an action failed. The message stays until the next action.
async function post(failure, url, options) {
  say("problem", "");
  return send(url, { method: "POST", keepalive: true, ...options }, 5).catch((error) => say("problem", `${failure} ${error.message}`));
}

$("export").onsubmit = async (event) => {
  event.preventDefault();
  starting = true;
  setButtons();
  const body = new URLSearchParams({ rows: event.target.rows.valueAsNumber });
  // Every try has the same key, so they start one export between them.
  const headers = { "Idempotency-Key": crypto.randomUUID() };
  const response = await post("The export may not have started.", "/exports", { headers, body });
  if (response?.status === 200) say("problem", "You have an export running already, so no other was started.");
  await look();
  starting = false;
  setButtons();
};

$("cancel").onclick = () => post("The export was not canceled.", `${job.url}/cancel`);

document.onvisibilitychange = look;
look();
