"""The console in Chromium. Usage: with_chromium.py URL TOKEN"""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

url, token = sys.argv[1:]
expect.set_options(timeout=60_000)
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.fill("#token", "wrong")
    page.click("text=Open")
    expect(page.locator("#problem")).to_have_text("That token is wrong.")
    page.fill("#token", token)
    page.click("text=Open")

    page.click("#run")
    page.click("#grid .completed")
    expect(page.locator("#task .rate")).to_contain_text(["Read", "Write"])
    page.click("#grid .running")
    expect(page.locator("#task-title")).to_have_text("<i>waits</i>")
    expect(page.locator("#timeline path")).to_have_count(1)
    page.select_option("#logs", "_i_waits__i__output.log")
    expect(page.locator("#log")).to_have_text("<script>x</script>")
    page.click("#stop")
    page.click("#mark")
    expect(page.locator("#task")).to_contain_text("marked as completed")
    page.click("#restart")
    expect(page.locator("#run-facts")).to_contain_text("attempt 2")

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    assert not faults and all(request.startswith(url) for request in requests), (faults, requests)
print("all passed")
