function bind(input, element, property) {
  input.addEventListener("input", () => element.style.setProperty(property, `${input.value}%`));
}

for (const input of document.querySelectorAll(".compare input")) {
  bind(input, input.parentElement, "--split");
}
for (const input of document.querySelectorAll("#strength")) {
  bind(input, document.body, "--strength");
}

// Paper cannot be clicked.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
