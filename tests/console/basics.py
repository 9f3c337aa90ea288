"""Visits that go through the console's everyday work."""

import re
from pathlib import Path

from browser import choose, fits_a_phone, go, has_status, main, press, root
from playwright.sync_api import expect

MARKUP = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>"


def ticket(page):
    expect(page.get_by_text("No runs yet")).to_be_visible()
    watcher = page.context.new_page()
    watcher.goto(page.url)
    expect(watcher.get_by_text("No runs yet")).to_be_visible()

    text, run_id = f"Smoke and sparks from the starter panel {MARKUP}", "<b>a/b?c#d%</b>"
    go(page, "Submit")
    page.get_by_label(re.compile("^Text")).fill(text)
    page.get_by_label(re.compile("^Id")).fill(run_id)
    page.get_by_label("Device id").fill("C0FFEE01")
    page.get_by_label("Reported at").fill("2026-03-14 15:00")
    press(page, "Start the run")
    has_status(page, "Waiting")
    # Nobody has touched that page.
    expect(watcher.get_by_role("row").filter(has_text=text)).to_contain_text("Waiting")
    fits_a_phone(watcher)
    watcher.close()

    go(page, "Inbox")
    expect(page.locator("#waiting")).to_have_text("1")
    expect(page.locator(".request")).to_contain_text(text)
    fits_a_phone(page)
    # From here on by keyboard alone.
    expect(page.get_by_label("Action taken")).to_be_enabled()
    page.get_by_label("Action taken").press_sequentially("Isolated the panel")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_text("Nothing waits here")).to_be_visible()

    go(page, "Runs")
    page.get_by_label("Search").fill("flood")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("Search").fill("SPARKS")
    page.get_by_role("link", name=f"maintenance:{run_id}").click()
    has_status(page, "Succeeded")
    expect(page.locator("blockquote")).to_have_text(text)
    expect(page.locator(".plot path").first).to_have_attribute("d", re.compile("( L [^L]+){10}"))
    fits_a_phone(page)

    press(page, "Steps")
    expect(page.locator(".edge.taken")).to_have_count(5)
    press(page, "safety: succeeded")
    for words in ["Isolated the panel", "Answered by console", "110 SAFETY_MATTER"]:
        expect(page.locator("details[data-state=safety]")).to_contain_text(words)
    fits_a_phone(page)
    page.get_by_role("slider").press("Home")
    expect(page.locator("output")).to_contain_text("Event 1 of")
    expect(page.locator(".edge.taken")).to_have_count(0)
    while not page.get_by_role("button", name="safety: waiting").count():
        seq = int(page.get_by_role("slider").input_value())
        page.get_by_role("slider").press("ArrowRight")
        expect(page.locator("output")).to_contain_text(f"Event {seq + 1} of")
    press(page, "Play")
    expect(page.locator("output")).to_contain_text("Run ended")
    expect(page.locator(".node.current")).to_contain_text("done")

    press(page, "Events")
    page.locator(".events summary").first.click()
    expect(page.locator(".events")).to_contain_text(text)
    expect(page.locator("main script, main img, main b:not(.queue b)")).to_have_count(0)
    assert page.evaluate("window.hit") is None

    press(page, "Report")
    press(page, "Correct the coding")
    page.get_by_label("Site code").fill("Electrical")
    press(page, "Record it")
    expect(page.locator(".reviews")).to_contain_text("Corrected by console")

    go(page, "Agents")
    expect(page.get_by_role("row").filter(has_text="ticket_parser")).to_contain_text("Healthy")
    fits_a_phone(page)
    page.get_by_role("link", name="safety_escalation").click()
    expect(page.locator("main")).to_contain_text("action_taken")
    go(page, "Workflows")
    page.get_by_role("link", name="maintenance").click()
    expect(page.locator(".node")).to_have_count(8)
    fits_a_phone(page)


def booking(page, viewer, operator):
    def sign_in(token):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")

    sign_in("not-the-token")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    sign_in(viewer)
    page.get_by_role("link", name="booking:1").click()
    for name in ["Amend", "Fork", "Cancel", "Send the signal"]:
        expect(page.get_by_role("button", name=name)).to_be_disabled()
    press(page, "Sign out wall (viewer)")
    sign_in(operator)

    press(page, "Amend")
    page.get_by_label("Day").fill("2027-05-04")
    press(page, "Amend the input")
    expect(page.get_by_role("heading", name="Book Oslo on 2027-05-04")).to_be_visible()
    press(page, "Send the signal")
    choose(page, "Approve")
    press(page, "Approve the call")
    has_status(page, "Succeeded")
    press(page, "pay: succeeded")
    expect(page.locator(".timeline")).to_contain_text("Approved by night shift")

    press(page, "Fork")
    page.get_by_label("City").fill("北京")
    press(page, "Start the fork")
    expect(page.locator("h1")).to_contain_text("booking:1-fork")
    has_status(page, "Waiting")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect(page.get_by_role("list", name="Undone").first).to_contain_text("hold_room")
    press(page, "Close")
    has_status(page, "Cancelled")
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_role("row").filter(has_text="/input/city").first).to_contain_text(
        '"Oslo""北京"'
    )
    fits_a_phone(page)

    page.goto(root(page) + "#/run/booking:none")
    expect(page.get_by_role("alert")).to_contain_text("There is no run")
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    press(page, "Use the dark theme")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def queue(page):
    page.get_by_role("link", name="Busy").click()
    press(page, "Retry all")
    press(page, "Retry them")
    expect(page.get_by_role("dialog")).to_contain_text("3 of 3 done")
    press(page, "Close")
    expect(page.get_by_text("Nothing waits here")).to_be_visible()
    go(page, "Runs")
    page.get_by_role("link", name="w:1").click()
    page.get_by_label("N", exact=True).fill("6")
    page.get_by_label("Ok").select_option("No")
    page.get_by_label("Tags").fill('["x"]')
    page.get_by_label("Line").select_option("B")
    press(page, "Send the signal")
    expect(page.get_by_role("alert")).to_contain_text("does not fit the signal")
    press(page, "Edit as JSON")
    page.get_by_label("Value").fill(page.get_by_label("Value").input_value().replace("6", "4"))
    press(page, "Send the signal")
    has_status(page, "Succeeded")
    press(page, "Values")
    expect(page.locator("main")).to_contain_text("9007199254740993")


def outcomes(page):
    page.get_by_role("link", name="w:1").click()
    press(page, "Amend")
    amending = page.get_by_role("dialog", name="Amend w:1")
    amending.get_by_label("Value").fill('{"id": 1, "guests": 3}')
    page.keyboard.press("Escape")
    press(page, "Amend")
    expect(amending).to_contain_text("Your unsent draft is restored")
    press(page, "Amend the input")
    expect(page.get_by_role("dialog", name="Amended w:1")).to_contain_text("guests was added")
    press(page, "Close")

    press(page, "Cancel")
    press(page, "Cancel the run")
    remaining = ["lock in s0", "pay in s1"]
    expect(page.get_by_role("dialog", name="You cancelled w:1").locator("li")).to_have_text(
        remaining
    )
    press(page, "Close")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator("main .notice li")).to_have_text(remaining)


def conversation(page):
    page.get_by_role("link", name="w:1").click()
    expect(page.locator("dl").first).to_contain_text("2 model calls · 2,000 tokens in, 200 out")
    press(page, "s0: succeeded")
    first, second = (page.locator(".turns > li").nth(turn) for turn in range(2))
    expect(second).to_contain_text("cost 0.0045")
    expect(second).to_contain_text("<i>worn</i>")
    first.get_by_text("gauge").click()
    expect(first.locator(".log")).to_contain_text("<u>reading</u> 1")


def writing(page, release):
    page.get_by_role("link", name="w:1").click()
    card = page.locator(".writing")
    expect(card.locator(".text")).to_have_text("<i>worn</i> ")
    expect(card).to_contain_text("writer, attempt 1")
    fits_a_phone(page)
    Path(release).touch()
    has_status(page, "Succeeded")
    expect(card).to_be_hidden()


main(globals())
