// The address says what the page shows: #place?name=value&…
// The place is the id of a section or a cause, so that plain links work without this script.

function readAddress() {
  const [place, query] = location.hash.slice(1).split(/\?(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), place };
}

// Each change is a step for Back, but what is typed in one go counts once.
function writeAddress(changes, isTyping) {
  const { place, ...values } = { ...readAddress(), ...changes };
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  const hash = `#${place}${query.size ? "?" : ""}${query}`;
  const replaces = hash === location.hash || (isTyping && history.state?.isTyping);
  history[replaces ? "replaceState" : "pushState"]({ isTyping }, "", hash);
}
