// Whatever the server sends is put in the page with textContent, so it stays text.
const $ = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const labels = { running: "Running", succeeded: "Done", failed: "Failed", canceled: "Canceled" };

// The job's id is kept in the URL, escaped, so that a reload finds the job again.
const jobURL = () => `/jobs/${location.hash.slice(1)}`;

// send tries again while a worker is being replaced, or the first try is still running.
async function send(url, options) {
  for (let tries = 1; ; tries++) {
    const response = await fetch(url, options).catch(() => null);
    if (response?.ok) return response;
    if (tries === 5 || (response && ![409, 502, 503].includes(response.status))) {
      throw new Error((await response?.text()) || "The site cannot be reached.");
    }
    await sleep(500 * tries);
  }
}

function setRunning(running) {
  $("start").disabled = running;
  $("cancel").disabled = !running;
}

function giveUp(error) {
  $("problem").textContent = error.message;
  setRunning(false);
}

function show({ state, progress, error, result }) {
  setRunning(state === "running");
  $("job").hidden = false;
  $("bar").value = progress.total ? progress.done / progress.total : 0;
  $("state").textContent = labels[state];
  $("detail").textContent = progress.total ? `· ${progress.done} of ${progress.total} rows · ${progress.message}` : "";
  $("problem").textContent = error ?? "";
  $("download").hidden = !result;
  if (result) $("download").href = URL.createObjectURL(new Blob([result], { type: "text/csv" }));
}

function watch() {
  const events = new EventSource(`${jobURL()}/events`);
  events.onmessage = ({ data }) => {
    const status = JSON.parse(data);
    show(status);
    if (status.state !== "running") events.close();
  };
  // A stream that ends reconnects by itself, but a refused one does not, and does not say why.
  // Only a 404 is final. The front's 502 and 503, and the rate limit's 429, will pass.
  events.onerror = async () => {
    if (events.readyState !== EventSource.CLOSED) return;
    await sleep(2000);
    const response = await fetch(jobURL()).catch(() => null);
    if (response?.status === 404) giveUp(new Error("The export has expired, or you were logged out."));
    else watch();
  };
}

$("export").onsubmit = (event) => {
  event.preventDefault();
  $("start").disabled = true;
  // Every try has the same key, so they start one export between them.
  const headers = { "Idempotency-Key": crypto.randomUUID() };
  send("/exports", { method: "POST", headers, body: new URLSearchParams(new FormData(event.target)) })
    .then((response) => response.json())
    .then(({ id }) => {
      history.replaceState(null, "", `#${encodeURIComponent(id)}`);
      watch();
    })
    .catch(giveUp);
};

$("cancel").onclick = () =>
  send(`${jobURL()}/cancel`, { method: "POST" }).catch((error) => ($("problem").textContent = error.message));

if (location.hash) watch();
