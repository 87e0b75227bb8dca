"""One way to use a page in two browsers. Playwright drives only a Firefox of its own build."""

import time
from contextlib import contextmanager

from rpc_servers import HOST, free_port


class Reader:
    """Keys and clicks are the browser's own, so they move the focus as a person's do."""

    def sees(self, expression, expected):
        """Waits for that value, since Back and smooth scrolling take their time."""
        deadline = time.monotonic() + 10
        while (found := self.value(expression)) != expected and time.monotonic() < deadline:
            time.sleep(0.05)
        assert found == expected, f"{expression} is {found}"

    def has_focus_on(self, selector):
        focused = "document.activeElement"
        self.sees(f"{focused}.matches({selector!r}) || {focused}.outerHTML.slice(0, 200)", True)


class InChromium(Reader):
    def __init__(self, page):
        self.open, self.value, self.click = page.goto, page.evaluate, page.click
        self.press, self.back = page.keyboard.press, page.go_back


class InFirefox(Reader):
    #: As WebDriver spells them.
    _KEYS = (("Tab", "\ue004"), ("Enter", "\ue007"), ("Escape", "\ue00c"), ("PageDown", "\ue00f"))

    def __init__(self, client):
        self._client = client
        self.open, self.back = client.navigate, client.go_back

    def value(self, expression):
        return self._client.execute_script(f"return {expression}")

    def click(self, selector):
        self._client.find_element("css selector", selector).click()

    def press(self, name):
        key = dict(self._KEYS)[name]
        self._client.actions.sequence("key", "keyboard").key_down(key).key_up(key).perform()


@contextmanager
def firefox(marionette, path, folder):
    client = marionette.Marionette(
        HOST, free_port(), bin=path, headless=True, gecko_log=str(folder / "firefox.log")
    )
    try:
        client.start_session()
        client.set_window_rect(width=1280, height=720)
        yield InFirefox(client)
    finally:
        client.cleanup()
