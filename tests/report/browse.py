"""Opens a report in headless Chromium, uses its controls, and prints what it saw."""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

CLICKED = 7

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=sys.argv[1]).new_page(viewport={"width": 1200, "height": 900})
    address, seen = Path(sys.argv[2]).as_uri(), {"requests": [], "errors": [], "clicked": CLICKED}
    page.on("request", lambda request: request.url == address or seen["requests"].append(request.url))
    page.on("pageerror", lambda error: seen["errors"].append(str(error)))
    page.on("console", lambda message: message.type == "error" and seen["errors"].append(message.text))
    page.goto(address)
    if page.locator("#origins").count():
        page.locator("#origins path").nth(CLICKED).click()
        seen["ranking"] = [float(text.rstrip("%")) for text in page.locator("#ranking b").all_inner_texts()]
        for moment, slot in (("before", "4"), ("after", "12")):
            page.locator("#slot-nmf").fill(slot)
            seen[f"fills_{moment}"] = page.locator("#functions-nmf path").evaluate_all(
                "all => all.map(p => p.getAttribute('fill'))"
            )
    seen["title"], seen["text"] = page.title(), page.inner_text("body")
    seen["overflows"] = page.evaluate("document.documentElement.scrollWidth > innerWidth")
    seen["smallest_picture"] = min(picture.bounding_box()["height"] for picture in page.locator("figure svg").all())
    print(json.dumps(seen))
