"""Opens a report in headless Chromium, uses it as a reader would, and prints what it saw.

Run as: browse.py CHROMIUM PAGE READER [NAME], where READER is one of the functions below.
"""

import base64
import json
import re
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ON_SCREEN = """(place) => {
    const { box, scale, host } = maps[0], { left, top } = host.getBoundingClientRect(), [x, y] = places.centres[place];
    return [left + (x - box[0]) / scale, top + (box[3] - y) / scale];
}"""
INKED = """(canvas) => {
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    return new Set(pixels).size > 10;
}"""
PIN_BOXES = """maps.filter(({ map }) => map.route).map(({ scale, layers: { pins: { data } } }) => {
    const pen = Object.assign(document.createElement("canvas").getContext("2d"), { font: `bold 12px ${FONT}` });
    return data.text.map((text, at) => [data.left[at] / scale, data.up[at] / scale, pen.measureText(text).width + 12]);
})"""


def ready(page):
    page.wait_for_selector("body[data-ready]", state="attached")


def card(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title, exact=True))


def search(figure, name):
    figure.get_by_role("searchbox").fill(name)
    figure.get_by_role("searchbox").press("Enter")
    return figure.locator("h4").inner_text()


def tooltip(page):
    page.wait_for_selector("#tooltip:visible")
    return page.inner_text("#tooltip")


def at_a_desk(page, name):
    flows, predicted = card(page, "Observed flows"), card(page, "Where a trip from here ends")
    card(page, "Top pairs").locator("button").first.click()
    yield "linked", flows.locator("h4").inner_text()
    yield "found", search(flows, name.upper())
    yield "panel", flows.locator("aside").inner_text()
    yield "observed", flows.locator(".ranking b").all_inner_texts()
    page.mouse.move(*page.evaluate(ON_SCREEN, page.evaluate("state.chosen")))
    yield "map_tooltip", tooltip(page)
    before = page.evaluate("maps[0].box")
    page.mouse.down()
    page.mouse.move(200, 400, steps=4)
    page.mouse.up()
    yield "dragged", page.evaluate("maps[0].box") != before
    scale = page.evaluate("maps[0].scale")
    page.mouse.wheel(0, -200)
    page.wait_for_function("scale => maps[0].scale < 0.9 * scale", arg=scale)

    colours = "maps[2].layers.areas.data.colour"
    before = page.evaluate(colours)
    card(page, "Regional functions").get_by_role("combobox").select_option("weekend 00-02")
    yield "recoloured", page.evaluate(colours) != before
    predicted.get_by_role("combobox").select_option("Saturday 01:00")
    page.goto("about:blank")
    page.go_back()
    ready(page)
    yield "after_back", [predicted.get_by_role("combobox").input_value(), predicted.locator("h4").inner_text()]
    yield "predicted", [float(text.rstrip("%")) for text in predicted.locator(".ranking b").all_inner_texts()]


def by_keyboard(page, name):
    while page.evaluate("document.activeElement.type") != "search":
        page.keyboard.press("Tab")
    page.keyboard.type(name)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    yield "found", page.locator("h4").first.inner_text()
    while not page.evaluate("maps[0].host.matches(':focus-within')"):
        page.keyboard.press("Tab")
    page.keyboard.press("Escape")
    yield "cleared", page.locator("h4").first.inner_text()
    (west, *_), scale = page.evaluate("maps[0].box"), page.evaluate("maps[0].scale")
    page.keyboard.press("ArrowRight")
    yield "moved_east", page.evaluate("maps[0].box")[0] > west
    page.keyboard.press("+")
    yield "zoom", scale / page.evaluate("maps[0].scale")
    page.keyboard.press("Enter")
    yield "chosen", page.locator("h4").first.inner_text()
    while not card(page, "Accuracy by hour").locator(".plot:focus-within").count():
        page.keyboard.press("Tab")
    for _ in range(9):
        page.keyboard.press("ArrowRight")
    yield "chart_tooltip", tooltip(page)
    yield "pins", page.evaluate(PIN_BOXES)

    page.emulate_media(color_scheme="dark")
    look = "[getComputedStyle(document.body).color, getComputedStyle(document.querySelector('.swatch')).filter]"
    yield "dark", page.evaluate(look)
    page.pdf()
    page.emulate_media(media="print")
    yield "on_paper", page.evaluate(look)
    yield "legend_prints", page.evaluate("getComputedStyle(document.querySelector('.swatch')).printColorAdjust")
    yield "printed", [copy.evaluate(INKED) for copy in page.locator(".printed canvas:visible").all()]
    page.emulate_media(media="screen")


def on_a_phone(page, name):
    figure = card(page, "Observed flows")
    yield "in_view", figure.locator("output").inner_text()
    figure.get_by_role("button", name="Show all").tap()
    yield "all_in_view", figure.locator("output").inner_text()
    figure.locator(".map").scroll_into_view_if_needed()
    x, y = page.evaluate(ON_SCREEN, page.evaluate("name => places.names.indexOf(name)", name))
    page.touchscreen.tap(x + 12, y + 12)
    yield "tooltip", tooltip(page)
    yield "tapped", figure.locator("h4").inner_text()
    before = page.evaluate("maps[0].box")
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 60, y, steps=3)
    page.wait_for_selector(".still", state="attached")
    page.mouse.up()
    page.wait_for_selector(".still", state="detached")
    yield "dragged_east", page.evaluate("maps[0].box")[0] > before[0]
    yield "smallest_button", min(min(box["width"], box["height"]) for box in boxes(figure, ".buttons button"))
    yield "narrowest_chart", min(box["width"] for box in boxes(page, ".chart:visible"))


def a_forecast(page, name):
    figure = card(page, "Forecast against actual")
    figure.get_by_role("combobox").select_option(name)
    while not figure.locator(".plot:focus-within").count():
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    yield "tooltip", tooltip(page)


def at_a_glance(page):
    yield "in_view", page.locator("output").first.inner_text()


def boxes(parent, selector):
    return [one.bounding_box() for one in parent.locator(selector).all()]


with sync_playwright() as playwright:
    chromium, path, reader, *names = sys.argv[1:]
    phone = reader == "on_a_phone"
    size = {"width": 390 if phone else 1200, "height": 850}
    page = playwright.chromium.launch(executable_path=chromium).new_page(viewport=size, has_touch=phone)
    page.set_default_timeout(90_000)
    address, seen = Path(path).as_uri(), {"requests": [], "errors": []}
    page.route(re.compile("^http"), lambda route: route.fulfill(body=base64.b64decode(PIXEL), content_type="image/png"))
    page.on("request", lambda request: request.url == address or seen["requests"].append(request.url))
    page.on("pageerror", lambda error: seen["errors"].append(str(error)))
    page.on("console", lambda message: message.type == "error" and seen["errors"].append(message.text))
    page.goto(address)
    ready(page)
    seen |= dict(globals()[reader](page, *names))
    seen["title"], seen["text"] = page.title(), page.inner_text("body")
    seen["overflows"] = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    print(json.dumps(seen))
