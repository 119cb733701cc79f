function bind(input, element, property) {
  input.addEventListener("input", () => element.style.setProperty(property, `${input.value}%`));
}

for (const input of document.querySelectorAll(".compare input")) {
  bind(input, input.parentElement, "--split");
}
for (const input of document.querySelectorAll("#strength")) {
  bind(input, document.body, "--strength");
}

// Colours alone cannot tell many classes apart, so the one under the pointer is named.
const tip = document.querySelector("#tip");
if (tip) {
  const colours = JSON.parse(tip.dataset.colours);
  const classes = JSON.parse(tip.dataset.classes);
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

  const classAt = (x, y) => {
    const image = document.elementsFromPoint(x, y).find((found) => found.matches(".labels"));
    if (!image) return undefined;
    const box = image.getBoundingClientRect();
    const zoom = Math.min(box.width / image.naturalWidth, box.height / image.naturalHeight);
    const column = Math.floor((x - box.x - box.width / 2) / zoom + image.naturalWidth / 2);
    const row = Math.floor((y - box.y - box.height / 2) / zoom + image.naturalHeight / 2);
    pixel.clearRect(0, 0, 1, 1);
    pixel.drawImage(image, -column, -row);
    const [red, green, blue] = pixel.getImageData(0, 0, 1, 1).data;
    const hex = [red, green, blue].map((part) => part.toString(16).padStart(2, "0")).join("");
    return classes[colours.indexOf(`#${hex}`)];
  };

  for (const kind of ["pointermove", "pointerdown"]) {
    addEventListener(kind, ({ clientX, clientY }) => {
      const name = classAt(clientX, clientY);
      tip.hidden = name === undefined;
      tip.textContent = name ?? "";
      Object.assign(tip.style, { left: `${clientX}px`, top: `${clientY}px` });
    });
  }
  addEventListener("scroll", () => (tip.hidden = true));
}

// Paper cannot be clicked.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
