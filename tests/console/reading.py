"""Visits in which a person only reads: agents, threads, differences, searches and outages."""

from browser import choose, command, fits_a_phone, go, has_status, main, open_run, press, start
from playwright.sync_api import expect


def live_agent(page):
    start(page, id=1)
    open_run(page, "w:1")
    expect(page.locator("dl").first).to_contain_text("3 model calls")
    expect(page.locator("dl").first).to_contain_text("cost 0.000066")
    page.get_by_role("button", name="s0: waiting").press("Enter")
    step = page.locator("details[data-state=s0]")
    expect(step.locator("> summary")).to_be_focused()
    expect(step).to_have_attribute("open", "")

    refused, delegate, gauge = (step.locator(".turns > li > .call").nth(n) for n in range(3))
    expect(refused.locator("> summary")).to_contain_text("Refused")
    expect(refused.locator("> summary")).to_contain_text("there is no tool `wrench`")
    expect(delegate.locator("> summary")).to_contain_text("cost 0.000022")
    delegate.locator("> summary").click()
    delegate.locator(".inner summary").first.click()
    expect(delegate.locator(".turns")).to_contain_text("<i>worn</i>")
    fits_a_phone(page)

    gauge.locator("> summary").click()
    values = gauge.locator(".value").first
    values.locator("summary").first.click()
    expect(values).to_contain_text("reading 99")
    values.evaluate("box => box.scrollTop = 300")
    summary = gauge.locator("> summary")
    summary.focus()
    summary.evaluate("it => it.scrollIntoView({block: 'center'})")
    place = summary.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0

    clock = step.locator("> summary time")
    expect(clock).not_to_have_text(clock.inner_text())
    command(page, "runs/w:1/signals/steer", '"Be <u>brief</u>"')
    command(page, "runs/w:1/resolve", {"answer": "approve"})
    expect(step).to_contain_text("kim steered Be <u>brief</u>")
    expect(step).to_contain_text("Turn 4")
    has_status(page, "Succeeded")
    expect(step).to_contain_text("Replace it")
    expect(summary).to_be_focused()
    expect(delegate.locator(".turns")).to_be_visible()
    assert values.evaluate("box => box.scrollTop") == 300
    assert abs(summary.bounding_box()["y"] - place) < 2, (place, summary.bounding_box())


def inner_steps(page):
    start(page, id=1)
    open_run(page, "w:1")
    names = page.locator(".step .name small")
    expect(names).to_contain_text(["clerk · cost 0.25", "think · cost 0.25", "refund · waiting"])
    # A step that runs in its call's process cannot be given another input.
    expect(page.locator(".segments label")).to_have_text(["Approve", "Reject", "Fail"])
    choose(page, "Approve")
    expect(page.locator(".request")).to_contain_text("This call cannot be undone")
    fits_a_phone(page)
    press(page, "Approve the call")
    expect(page.get_by_role("heading", name="The signal go")).to_be_visible()
    press(page, "Cancel")
    expect(page.get_by_role("list", name="Will not be undone")).to_have_text("refund in s0")


def threads(page):
    go(page, "Threads")
    expect(page.get_by_text("No threads")).to_be_visible()
    for run, of in [(1, "<b>ann</b>"), (2, "<b>ann</b>"), (3, "s3cr3t-session")]:
        start(page, id=run, of=of)
    names = page.locator("tbody td:first-child")
    expect(names).to_have_text(["***", "<b>ann</b>"])
    fits_a_phone(page)
    page.get_by_label("Exact name").fill("s3cr3t-session")
    press(page, "Find")
    expect(page.get_by_text("No such thread")).to_be_visible()
    page.get_by_label("Exact name").fill("<b>ann</b>")
    press(page, "Find")
    expect(names).to_have_text(["<b>ann</b>"])

    page.get_by_role("link", name="<b>ann</b>").click()
    expect(page.locator(".said-goal .text")).to_have_text(["Goal 1", "Goal 2"])
    page.locator(".said-result summary").first.click()
    expect(page.locator(".said-result").first).to_contain_text('{"session":"***"}')
    assert "s3cr3t" not in page.content()
    start(page, id="asks", of="<b>ann</b>")
    start(page, id=5, of="<b>ann</b>")
    turns = page.locator(".card").filter(has_text="Taking turns now").locator("li")
    expect(turns).to_have_text(["w:asks Its turn", "w:5 Queued"])
    fits_a_phone(page)
    open_run(page, "w:5")
    page.get_by_text("It waits for its turn").get_by_role("link", name="<b>ann</b>").click()
    expect(page.locator("h1")).to_have_text("<b>ann</b>")


def compare(page):
    filler = "The pump ran as usual through the night shift. " * 40
    start(page, id=1, city="Oslo ", n=1, log=f"{filler}It leaked. {filler}轴承温度正常")
    start(page, id=2, city="Oslo", n="1", log=f"{filler}It held. {filler}轴承温度过高")
    open_run(page, "w:1")
    page.get_by_role("link", name="Compare").click()
    page.get_by_label("With").fill("w:2")
    press(page, "Compare")

    def row(path):
        return page.get_by_role("row").filter(has=page.get_by_title(path, exact=True)).first

    expect(row("/input/city").locator(".value")).to_have_text(['"Oslo␣"', '"Oslo"'])
    expect(row("/input/city").locator("mark")).to_have_text(["␣"])
    expect(row("/input/n").locator("mark")).to_have_text(["1", '"1"'])
    expect(row("/input/n").locator("small")).to_have_text(["number", "text"])
    expect(row("/input/log").locator("mark")).to_have_text(["leaked", "正常", "held", "过高"])
    assert len(row("/input/log").inner_text()) < len(filler)
    fits_a_phone(page)


def search_and_outage(page):
    start(page, id=1, text="Pump")
    start(page, id=2, text="Valve")
    expect(page.locator("tbody tr")).to_have_count(2)
    held = []
    page.route("**/v1/runs?search=*", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/runs?search=*"):
        page.get_by_label("Search").fill("valve")
    expect(page.get_by_text("Searching…")).to_be_visible()
    expect(page.locator(".results")).to_have_attribute("aria-busy", "true")
    held[0].fallback()
    expect(page.locator("tbody .id")).to_have_text(["w:2"])
    expect(page.get_by_text("Searching…")).to_be_hidden()

    # One page fails as it opens, and the other while it follows its data.
    for section, words in [("Workflows", "Nodes"), ("Agents", "Healthy")]:
        page.route("**/v1/**", lambda route: route.abort())
        go(page, section)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.locator("#link")).to_have_text("Reconnecting")
        page.unroute("**/v1/**")
        expect(page.locator("main")).to_contain_text(words)
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator("#link")).to_have_text("Live")


def health(page):
    go(page, "Agents")
    expect(page.get_by_role("row").filter(has_text="lonely")).to_contain_text("Healthy")
    expect(page.get_by_role("row").filter(has_text="faraway")).to_contain_text("No worker")
    open_run(page, "w:1")
    has_status(page, "Succeeded")


main(globals())
