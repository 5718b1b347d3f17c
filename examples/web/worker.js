// Drives the module, away from the page's thread, which compiling a kernel would hold up.

import init, { Demo } from "./web.js";

const MOST_PATHS = 4096;
const show = (id, text) => postMessage({ id, text });
let wantsProduct = true;

async function run(canvas) {
  await init();
  const demo = await Demo.open(canvas);
  show("adapter", demo.adapter());
  // One frame is in flight at a time, and none while the product is timed.
  for (let paths = 0; ; await new Promise(requestAnimationFrame)) {
    if (paths < MOST_PATHS) {
      paths = await demo.frame();
      show("paths", `${paths} ${paths == 1 ? "path" : "paths"} through each pixel`);
    }
    if (wantsProduct) {
      show("product", await demo.product());
      wantsProduct = false;
    }
  }
}

onmessage = ({ data: { canvas } }) => {
  wantsProduct = true;
  if (canvas) run(canvas).catch((error) => show("error", error.message));
};
