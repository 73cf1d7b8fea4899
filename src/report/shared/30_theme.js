// The button that switches between the light and the dark theme.

function offerThemes() {
  const preferred = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const choose = (dark) => {
    root.classList.toggle("dark", dark);
    fill(byId("theme"), dark ? "Light theme" : "Dark theme");
  };
  preferred.addEventListener("change", () => choose(preferred.matches));
  byId("theme").addEventListener("click", () => choose(!root.classList.contains("dark")));
  choose(preferred.matches);
}
