// Opens a page in Chromium, and uses it as a reader would: node browse.js PAGE WIDTH STEP...
// Below 600 pixels it is a phone. Prints a JSON list with the value of each `?` step. A step is one of
//   ?EXPRESSION   key:NAME   type:TEXT   tap:SELECTOR   shot:FILE
const { spawn } = require("child_process");
const fs = require("fs");
const { pathToFileURL } = require("url");

const [page, width, ...steps] = process.argv.slice(2);
const KEY_CODES = { Tab: 9, Enter: 13, PageUp: 33, PageDown: 34, Home: 36, ArrowLeft: 37, ArrowRight: 39, ArrowDown: 40 };
const flags = `--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
  --disable-sync --user-data-dir=browser --remote-debugging-pipe ${process.getuid() === 0 ? "--no-sandbox" : ""}`;
const browser = spawn("chromium", flags.trim().split(/\s+/), {
  stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"],
  env: { ...process.env, HOME: process.cwd() },
});

// What waits for the answer with a number, or for the event with a name.
const waiting = new Map();
const errors = [];
let [pending, sent, sessionId] = ["", 0, undefined];
browser.stdio[4].setEncoding("utf8").on("data", (text) => {
  const messages = (pending + text).split("\0");
  pending = messages.pop();
  for (const message of messages.map((json) => JSON.parse(json))) {
    if (message.method === "Runtime.exceptionThrown") errors.push(message.params);
    waiting.get(message.id ?? message.method)?.(message);
  }
});

async function send(method, params = {}) {
  browser.stdio[3].write(`${JSON.stringify({ id: ++sent, method, params, sessionId })}\0`);
  const { result, error } = await new Promise((resolve) => waiting.set(sent, resolve));
  if (error || result.exceptionDetails) throw new Error(`${method}: ${JSON.stringify(error ?? result.exceptionDetails)}`);
  return result;
}

const evaluate = async (expression) => (await send("Runtime.evaluate", { expression, returnByValue: true, awaitPromise: true })).result.value;
const loaded = () => new Promise((resolve) => waiting.set("Page.loadEventFired", resolve));

const actions = {
  async key(key) {
    const event = { key, code: key, windowsVirtualKeyCode: KEY_CODES[key] };
    await send("Input.dispatchKeyEvent", { ...event, type: "keyDown", text: key === "Enter" ? "\r" : undefined });
    await send("Input.dispatchKeyEvent", { ...event, type: "keyUp" });
  },
  async type(text) {
    await evaluate(`document.querySelector("#search").focus(), document.querySelector("#search").select()`);
    await send("Input.insertText", { text });
  },
  async tap(selector) {
    const [x, y] = await evaluate(`{
      const target = document.querySelector(${JSON.stringify(selector)});
      target.scrollIntoView({ block: "center" });
      const box = target.getBoundingClientRect();
      [box.x + box.width / 2, box.y + box.height / 2];
    }`);
    const isLink = await evaluate(`document.elementFromPoint(${x}, ${y}).matches("a")`);
    const arrival = isLink && loaded();
    await send("Input.dispatchTouchEvent", { type: "touchStart", touchPoints: [{ x, y }] });
    await send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    await arrival;
  },
  async shot(file) {
    const { cssContentSize: size } = await send("Page.getLayoutMetrics");
    const { data } = await send("Page.captureScreenshot", { captureBeyondViewport: true, clip: { ...size, scale: 1 } });
    fs.writeFileSync(file, data, "base64");
  },
};

async function browse() {
  const { targetId } = await send("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await send("Target.attachToTarget", { targetId, flatten: true }));
  await send("Emulation.setDeviceMetricsOverride", { width: Number(width), height: 800, deviceScaleFactor: 1, mobile: width < 600 });
  await send("Emulation.setTouchEmulationEnabled", { enabled: width < 600 });
  await Promise.all([send("Page.enable"), send("Runtime.enable")]);
  await Promise.all([loaded(), send("Page.navigate", { url: pathToFileURL(page).href })]);
  const values = [];
  for (const step of steps) {
    const [, action, argument] = step.match(/^(\?|\w+:)(.*)$/s);
    if (action === "?") values.push(await evaluate(argument));
    else await actions[action.slice(0, -1)](argument);
    // Some events of an action come with the next frame.
    await evaluate("new Promise(requestAnimationFrame)");
  }
  if (errors.length) throw new Error(JSON.stringify(errors));
  console.log(JSON.stringify(values));
}

browse().finally(() => {
  sessionId = undefined;
  return send("Browser.close");
});
