const input = document.querySelector("input");
const rows = [...document.querySelectorAll("tbody > tr")].map(row => [row, row.textContent.toLowerCase()]);
const folds = [...document.querySelectorAll("details:has(table)")].map(fold => [fold, fold.open]);
input.addEventListener("input", () => {
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  let found = 0;
  for (const [row, text] of rows) {
    row.hidden = !words.every(word => text.includes(word));
    found += !row.hidden;
  }
  for (const [fold, wasOpen] of folds) {
    fold.hidden = !fold.querySelector("tbody > tr:not([hidden])");
    fold.open = words.length ? true : wasOpen;
  }
  document.querySelector("output").value = words.length ? `${found} found` : "";
});
