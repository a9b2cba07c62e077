// What every page does: refreshing itself if it asks to be, and forgetting cases at sign-out.

const getMain = (root = document) => root.querySelector("main");

async function refreshPage() {
  if (document.hidden || !getSelection().isCollapsed) return;
  const response = await fetch(location.href);
  if (!response.ok && response.status !== 401) return;
  const newMain = getMain(new DOMParser().parseFromString(await response.text(), "text/html"));
  if (!newMain.dataset.refreshSeconds) return location.reload(); // it is now another kind of page
  if (newMain.isEqualNode(getMain())) return;
  const focusedUrl = getMain().contains(document.activeElement) && document.activeElement.href;
  getMain().replaceWith(newMain);
  [...newMain.querySelectorAll("a")].find((link) => link.href === focusedUrl)?.focus();
}

function scheduleRefresh() {
  const seconds = getMain().dataset.refreshSeconds;
  if (seconds) setTimeout(() => refreshPage().catch(() => {}).then(scheduleRefresh), 1000 * seconds);
}

document.querySelector("#sign-out")?.addEventListener("submit", () => {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith("logitflow:")) sessionStorage.removeItem(key);
  }
});
scheduleRefresh();
