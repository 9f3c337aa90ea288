"""Visits to the pages of what starts work and what holds it back."""

from browser import choose, fits_a_phone, go, has_status, main, open_run, press, start
from playwright.sync_api import expect


def rows_of(page, title):
    card = page.locator(".card").filter(has=page.get_by_role("heading", name=title, exact=True))
    return card.locator("tbody tr")


def erasures(page):
    for run, who in [(1, "<b>ann</b>"), (2, "bo")]:
        start(page, wait=False, id=run, of=who)
    go(page, "Erasures")
    page.get_by_label("Subject").fill("<b>ann</b>")
    press(page, "Find its runs")
    expect(page.get_by_role("dialog").locator("tbody tr")).to_contain_text(["w:1"])
    press(page, "Erase it")
    expect(rows_of(page, "Past erasures")).to_contain_text(["Erased"])
    expect(page.locator("main")).not_to_contain_text("ann")
    fits_a_phone(page)


def pauses(page):
    go(page, "Queues")
    expect(rows_of(page, "Rate limits")).to_contain_text(["50/s"])
    for what in ["The agent erp", "The workflow w"]:
        press(page, "Pause something")
        page.get_by_label("What to pause").select_option(label=what)
        page.get_by_label("Reason").fill("An <b>upgrade</b>")
        press(page, "Pause it")
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(rows_of(page, "Pauses")).to_contain_text(["An <b>upgrade</b>"] * 2)
    for run in [1, 2, 3]:
        start(page, wait=False, id=run, of="ann")
    queued = rows_of(page, "Queued runs")
    expect(queued.filter(has_text="same key").locator("strong")).to_have_text("2")
    expect(queued.filter(has_text="Their start")).to_contain_text("Paused")
    fits_a_phone(page)

    open_run(page, "w:1")
    has_status(page, "Queued")
    expect(page.locator("main")).to_contain_text("Its workflow is paused")
    page.get_by_role("link", name="w", exact=True).click()
    expect(page.locator("main .notice")).to_contain_text("Paused by console")
    press(page, "Resume")
    press(page, "Resume it")
    expect(page.get_by_role("button", name="Pause", exact=True)).to_be_visible()
    open_run(page, "w:1")
    expect(page.locator("main")).to_contain_text("An agent that it needs is paused")
    expect(page.locator(".step")).to_contain_text("erp · queued")
    go(page, "Queues")
    press(page, "Resume")
    press(page, "Resume it")
    expect(page.get_by_text("Nothing is paused")).to_be_visible()
    open_run(page, "w:1")
    has_status(page, "Waiting")

    go(page, "Runs")
    page.get_by_label("Status").select_option("Queued")
    expect(page.locator("tbody tr")).to_contain_text(["same key"] * 2)
    expect(page.locator("tbody tr")).to_have_count(2)
    press(page, "Act on these runs")
    choose(page, "Cancel 2")
    press(page, "Cancel them")
    expect(page.get_by_role("dialog")).to_contain_text("2 of 2 done")


def triggers(page, *topics):
    go(page, "Triggers")
    schedule = rows_of(page, "Schedules")
    for words in ["nightly", "0 2 * * *", "Asia/Shanghai", "02:00 GMT+8", "latest missed time"]:
        expect(schedule).to_contain_text(words)
    fits_a_phone(page)
    if topics:
        absent, published = topics
        expect(rows_of(page, "Topics")).to_contain_text(absent)
        expect(rows_of(page, "Topics").locator(".problem")).to_contain_text("does not exist")
        fits_a_phone(page)
        start(page, id=1)
        open_run(page, "w:1")
        expect(page.locator(".step").first).to_contain_text(f"publish to {published}")
        press(page, "Cancel")
        expect(page.get_by_role("list", name="Will not be undone")).to_contain_text("in s0")


main(globals())
