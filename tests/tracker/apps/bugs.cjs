// Reports cases of grouping through @sentry/node, as bugs.py does through sentry-sdk.
const Sentry = require("@sentry/node");

let sent = 0;
Sentry.init({
  attachStacktrace: true,
  integrations: (defaults) => defaults.filter(({ name }) => name !== "Dedupe"),
  beforeSend: (event) => (sent++, event),
});

async function report(name, action, bug = "") {
  const tags = { case: `Node: ${name}`, bug };
  try {
    await action(tags);
  } catch (error) {
    Sentry.captureException(error, { tags });
  }
  await Sentry.flush(30000);
}

function load(number) {
  throw new Error(`order ${number} is missing`);
}
function charge() {
  throw new Error("it failed");
}
function refund() {
  throw new Error("it failed");
}
function callProvider() {
  try {
    JSON.parse("{");
  } catch (error) {
    return error;
  }
}
function pay() {
  throw new Error("cannot pay", { cause: callProvider() });
}
function ship() {
  throw new Error("cannot ship", { cause: callProvider() });
}
function descend(depth) {
  return depth ? descend(depth - 1) : null.total;
}
const handlers = Array.of(
  () => {
    throw new RangeError("no basket");
  },
  () => {
    throw new RangeError("no address");
  },
);

async function main() {
  for (const [number, word] of ["apple", "pear", "plum"].entries()) {
    await report("integer", () => load(number));
    await report("recursion", () => descend(number * 2));
    await report("message", (tags) => Sentry.captureMessage(`parcel ${number} lost`, { tags }));
    await report("other messages", (tags) => Sentry.captureMessage(`no ${word}`, { tags }), word);
    await report("thrown text", (tags) => Sentry.captureException(`bad ${word}`, { tags }), word);
    await report("template", (tags) => Sentry.captureMessage(Sentry.parameterize`${word} is off`, { tags }));
    for (const action of [charge, refund]) await report("two functions", action, action.name);
    for (const action of [pay, ship]) await report("one cause", action, action.name);
    for (const index of [0, 1]) await report("unnamed functions", handlers[index], `${index}`);
  }
  const any = (...actions) => () => Promise.any(actions.map(async (action) => action()));
  await report("members reordered", any(charge, refund));
  await report("members reordered", any(refund, charge));
  await report("other members", any(charge, pay), "pay");
  await report("other members", any(charge, ship), "ship");
  console.log(sent);
}

main();
