// A page's script, to be minified. DSN and RELEASE are defined by the build.
import * as Sentry from "@sentry/browser";

let sent = 0;
Sentry.init({
  dsn: DSN,
  release: RELEASE,
  integrations: (defaults) => defaults.filter(({ name }) => name !== "Dedupe"),
  beforeSend: (event) => (sent++, event),
});

function load(number) {
  throw new Error(`order ${number} is missing`);
}
function total(basket) {
  return basket.total;
}
function address(customer) {
  return customer.address;
}
function notify(listener) {
  listener();
}
function charge() {
  throw new RangeError("it failed");
}
function refund() {
  throw new RangeError("it failed");
}

function report(name, action, argument, bug = "") {
  try {
    action(argument);
  } catch (error) {
    Sentry.captureException(error, { tags: { case: name, bug } });
  }
}

window.reportAll = async (hasMaps) => {
  const prefix = hasMaps ? "mapped" : "minified";
  for (const number of [1, 22]) report(`${prefix}: integer`, load, number);
  for (const action of [total, address]) {
    report(`${prefix}: two properties`, action, undefined, action === total ? "total" : "address");
  }
  report(`${prefix}: not a function`, notify, 5);
  if (hasMaps) {
    report("mapped: two functions", charge, null, "charge");
    report("mapped: two functions", refund, null, "refund");
  }
  await Sentry.flush(30000);
  return sent;
};
