export class Cart {
  total(items) {
    if (!items.length) throw new TypeError("the basket is empty");
    return items[0];
  }
}
