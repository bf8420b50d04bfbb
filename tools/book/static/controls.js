// A lesson's panel without a kernel: each setting picks a result that tools/book/record.py saved.

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addControl(panel, { name, options, start, slider }, changed) {
  const label = add(panel, "label");
  add(label, "span", { textContent: name });
  const input = slider
    ? add(label, "input", { type: "range", min: 0, max: options.length - 1 })
    : add(label, "select");
  if (!slider) options.forEach((text, value) => input.add(new Option(text, value)));
  input.value = start;
  const readout = slider && add(label, "output");
  const describe = () => {
    if (!slider) return;
    readout.textContent = options[input.value];
    input.setAttribute("aria-valuetext", options[input.value]);
  };
  input.addEventListener("input", () => {
    describe();
    changed();
  });
  describe();
  return input;
}

function buildPanel(panel) {
  const { controls, buttons, presets, results } = JSON.parse(panel.dataset.panel);
  // Moving a control acts as the first button, so no result outlives the settings that made it.
  const inputs = controls.map((control) => addControl(panel, control, () => show(0)));
  const bar = add(panel, "div");
  buttons.forEach((textContent, number) =>
    add(bar, "button", { textContent, className: "lesson-button", onclick: () => show(number) }),
  );
  const title = add(panel, "p", { className: "panel-title", ariaLive: "polite" });
  const picture = add(panel, "img");
  const report = add(panel, "div", { className: "panel-report" });
  const offer = presets ? " The notebook offers more settings than these." : "";
  add(panel, "p", {
    className: "panel-note",
    textContent: `These results were computed on a CPU in advance, in a run of their own, so their numbers can differ a little from those above.${offer}`,
  });

  function show(button) {
    const places = inputs.map((input) => input.value).concat(buttons.length ? [button] : []);
    const result = results[places.join(",")];
    title.textContent = picture.alt = result.title ?? "";
    picture.hidden = !result.picture;
    if (result.picture) Object.assign(picture, { src: `../_panels/${result.picture}`, width: result.width });
    report.innerHTML = result.html ?? "";
  }
  show(0);
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".panel").forEach(buildPanel);
  // A chart is small on a phone, so a tap opens it at its full size.
  for (const picture of document.querySelectorAll(".cell_output img")) {
    picture.addEventListener("click", () => location.assign(picture.src));
  }
});
