// The address says what the page shows: #place?name=value&…
// The place is the id of a section or a cause, so that plain links work without this script.

function readAddress() {
  const [place, query] = location.hash.slice(1).split(/\?(.*)/);
  return { ...Object.fromEntries(new URLSearchParams(query)), place };
}

function hashWith(changes) {
  const { place, ...values } = { ...readAddress(), ...changes };
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return `#${place}${query.size ? "?" : ""}${query}`;
}

// Each change is a step for Back. Steps of one kind in a row, such as "typing", count once.
function writeAddress(changes, kind) {
  const hash = hashWith(changes);
  if (hash === location.hash || (kind && kind === history.state?.kind)) {
    history.replaceState(history.state, "", hash);
  } else {
    history.pushState({ kind }, "", hash);
  }
}
