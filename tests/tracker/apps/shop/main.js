// Reports one error through the SDK that the page or the process has loaded.
import { Cart } from "./cart.js";

function checkout() {
  return new Cart().total([]) + 1;
}

try {
  checkout();
} catch (error) {
  Sentry.captureException(error);
}
