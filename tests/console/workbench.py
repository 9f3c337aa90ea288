"""Visits to the maintenance application's pages."""

import csv
import re
from pathlib import Path

from browser import command, fits_a_phone, go, main, open_run, press, root
from playwright.sync_api import expect


def pick(page, text):
    page.locator(".items button").filter(has_text=text).click()
    expect(page.locator(".workbench blockquote")).to_contain_text(text)


def exported(page):
    with page.expect_download() as download:
        press(page, "Export CSV")
    return list(csv.DictReader(Path(download.value.path()).open(encoding="utf-8-sig")))


def printed_pages(page):
    return len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4")))


def correct(page, changes):
    press(page, "Correct the coding")
    for name, code in changes.items():
        page.locator(f"dialog select[name={name}]").select_option(code)
    press(page, "Record it")


def queue(page):
    go(page, "Tickets")
    items = page.locator(".items button")
    order = ["Smoke", "Motor overheating", "dancing", "seal leaking", "service"]
    expect(items).to_contain_text(order)
    expect(items).to_have_count(5)
    expect(items.nth(3)).to_contain_text("+1 duplicate")
    expect(items.nth(2)).to_contain_text("Needs review")
    expect(page.get_by_role("link", name="For review (3)")).to_be_visible()
    fits_a_phone(page)

    # A safety matter opens on its action, which cannot be left empty.
    expect(page.locator(".request .notice")).to_contain_text("Hazard")
    expect(page.get_by_role("radio")).to_have_count(0)
    page.get_by_label("Action taken").fill("  ")
    press(page, "Record the action")
    expect(page.get_by_role("alert")).to_contain_text("Say what was done")
    page.get_by_label("Action taken").fill("Isolated the panel")
    press(page, "Record the action")
    top = page.locator(".report > .card").first
    expect(top.locator(".notice.succeeded")).to_have_text("Action taken Isolated the panel")
    expect(top.locator(".notice.failed")).to_contain_text(
        re.compile("Hazard .*smoke", re.IGNORECASE)
    )

    # Accepting leads on to the next ticket, whose plot has a peak of one reading in 1,440.
    page.get_by_label("Your name").fill("Ana")
    page.get_by_role("button", name="Accept", exact=True).dblclick()
    expect(top).to_contain_text("Motor overheating")
    expect(items).to_have_count(4)
    temp = page.locator(".plot").filter(has_text="temp [°C]")
    expect(temp.locator("svg text")).to_contain_text(["120", "59", "max 85", "min 20"])
    expect(temp.locator(".spread")).to_have_attribute("d", re.compile(r"[\d.]+ 0\.0 "))
    expect(temp.locator(".axis")).to_have_text("2026-03-14 11:00Asia/Shanghai15:00")
    level = page.locator(".plot").filter(has_text="level")
    expect(level.locator("text.end")).to_have_text(["50.003", "50"])
    fits_a_phone(page)

    pick(page, "dancing")
    expect(top.locator(".lacks li")).to_contain_text(["names no device", "time cannot be read"])
    expect(top).to_contain_text("A language model's draft It moves on its base.")
    press(page, "Correct the coding")
    command(page, "maintenance/tickets/maintenance:vague/review", {})
    page.locator("dialog select[name=failure_mode]").select_option("NOI")
    press(page, "Record it")
    expect(page.get_by_role("alert")).to_contain_text("Kim has reviewed this ticket meanwhile")
    press(page, "Go back")
    expect(top).to_contain_text("Accepted by kim")

    pick(page, "seal leaking")
    expect(page.locator(".same-fault")).to_contain_text("=pump leaks")
    correct(page, {})
    expect(page.get_by_role("alert")).to_contain_text("Nothing has been changed")
    modes = page.locator("dialog select[name=failure_mode]")
    expect(modes).to_contain_text("Vibration (VIB)")
    page.locator("dialog select[name=equipment_class]").select_option("EM")
    modes.select_option("VIB")
    page.locator("dialog select[name=equipment_class]").select_option("TA")
    press(page, "Record it")
    expect(page.get_by_role("alert")).to_contain_text("VIB does not suit class TA")
    press(page, "Go back")
    correct(page, {"cause": "3.4", "mechanism": ""})
    expect(items).to_contain_text(["Motor overheating", "service"])
    expect(items).to_have_count(2)

    # A second correction begins from the first, and keeps it.
    open_run(page, "maintenance:leak")
    correct(page, {"activity": "2"})
    lines = page.locator(".reviews li")
    expect(lines).to_contain_text(["Cause: 3.4 · Mechanism: cleared", "Activity: 2"])
    expect(lines.nth(1)).to_have_text(re.compile(r"^Corrected by Ana [^·]+· Activity: 2$"))
    expect(page.locator(".report ins")).to_contain_text(["Not known", "(3.4)", "Repair (2)"])
    expect(page.locator("blockquote b")).to_have_count(0)

    page.goto(f"{root(page)}#/tickets?show=done")
    expect(items).to_have_count(4)
    rows = {row["id"]: row for row in exported(page)}
    fields = ["state", "reviewed_by", "mechanism", "cause", "corrected_fields"]
    expected = ["corrected", "Ana", "", "3.4", "activity; cause; mechanism"]
    assert [rows["leak"][field] for field in fields] == expected, rows["leak"]
    assert rows["again"]["text"].startswith("'="), rows["again"]

    press(page, "中文")
    pick(page, "seal leaking")
    expect(page.locator(".reviews")).to_contain_text("由 Ana 更正")
    expect(page.locator(".report ins").last).to_have_text("修理 (2)")


def figures(page, printable):
    go(page, "Reliability")
    assets = page.locator(".ranking").first.locator("tbody tr")
    expect(assets.filter(has_text="C0FFEE01")).to_contain_text("Worsening")
    expect(assets.first).to_contain_text("C0FFEE01")
    page.get_by_label("Rank by").select_option("cost")
    expect(assets.first).to_contain_text("B0117E40")
    assert [row["kind"] for row in exported(page)][:5] == ["total", *["asset"] * 3, "item"]
    assert printed_pages(page) == 1
    fits_a_phone(page)

    page.get_by_role("link", name="seal", exact=True).click()
    expect(page.locator(".fit")).to_contain_text("The risk grows with age")
    assert page.locator(".paper circle").count() >= 5
    page.get_by_label("First date").fill("2026-01-01")
    press(page, "Show")
    expect(page.locator("main")).to_contain_text("Too little data for a Weibull fit")

    page.goto(f"{root(page)}#/asset/p-101a")
    expect(page.locator("h1")).to_have_text("B0117E40")
    expect(page.get_by_role("row").filter(has_text="Pump shaking")).to_contain_text("before")
    expect(page.locator(".card", has_text="Repeats").locator("tbody tr").first).to_contain_text(
        "seal"
    )
    assert page.locator(".failures .failure").count() > 10
    expect(page.locator(".lanes .mark")).to_have_count(1)
    press(page, "Pin a healthy period")
    page.get_by_label("Start").fill("2025-03-11T00:00")
    page.get_by_label("End", exact=True).fill("2025-03-13T00:00")
    press(page, "Pin it")
    expect(page.get_by_role("alert")).to_contain_text("no readings in that period")
    page.get_by_label("Start").fill("2026-03-11T00:00")
    page.get_by_label("End", exact=True).fill("2026-03-13T00:00")
    page.get_by_label("Your name").fill("Ana")
    press(page, "Pin it")
    expect(page.locator("main")).to_contain_text("as pinned by Ana")
    expect(page.locator(".lanes .healthy")).to_be_visible()
    fits_a_phone(page)

    sheet = page.context.new_page()
    sheet.set_content(Path(printable).read_text())
    expect(sheet.get_by_role("img", name="Weibull plot")).to_be_visible()
    assert printed_pages(sheet) == 1


def watched(page):
    go(page, "Tickets")
    expect(page.locator(".items button").first).to_contain_text("High temperature")
    expect(page.locator(".report")).to_contain_text("The watch on live readings")
    expect(page.locator(".plot")).to_contain_text("max 85")
    page.get_by_role("link", name="P-7").click()
    expect(page.locator(".lanes .plot")).to_contain_text("60 to 122 °C")


main(globals())
