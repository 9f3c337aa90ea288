"""Visits in which a person cancels, answers, and commands many runs."""

from browser import choose, command, fits_a_phone, go, has_status, main, open_run, press, start
from playwright.sync_api import expect


def lists(place, expected):
    """Checks every list of side effects in a part of the page."""
    for title, items in expected.items():
        expect(place.get_by_role("list", name=title, exact=True).locator("li")).to_have_text(items)
    expect(place.locator(".effects ul")).to_have_count(len(expected))


def undo(page):
    dialog, card, paid = page.get_by_role("dialog"), page.locator(".request"), ["lock in s0"]
    paid += ["pay in s1"]
    for run, deed in [(1, "echo"), (2, "echo"), ("doubt", "crash")]:
        start(page, id=run, deed=deed)
    forecast = {"Will not be undone": paid, "Will be undone": ["lock in s2", "seat in s3"]}

    open_run(page, "w:2")
    choose(page, "Fail")
    lists(card, forecast)
    open_run(page, "w:1")
    press(page, "Cancel")
    lists(dialog, forecast)
    page.go_back()
    expect(page.locator("h1")).to_contain_text("w:2")
    expect(dialog).to_have_count(0)

    open_run(page, "w:1")
    press(page, "Cancel")
    press(page, "Cancel the run")
    expect(dialog).to_contain_text("cannot end until a person answers")
    press(page, "Close")
    expect(page.locator("h1")).to_contain_text("Being cancelled")
    expect(card).to_contain_text("The undo of seat failed")
    choose(page, "Retry")
    lists(card, forecast)
    choose(page, "Skip the undo")
    lists(card, {"Will not be undone": [*paid, "seat in s3"], "Will be undone": ["lock in s2"]})
    fits_a_phone(page)
    press(page, "Leave it in place")
    outcome = {"Not undone": [*paid, "seat in s3"], "Undone": ["lock in s2"]}
    lists(dialog, outcome)
    press(page, "Close")
    has_status(page, "Cancelled")
    lists(page.locator("main"), outcome)

    open_run(page, "w:doubt")
    choose(page, "Retry")
    expect(card).to_contain_text("may have happened already")
    press(page, "Cancel")
    unsure = {"Will not be undone": ["pay in s1, which may or may not have happened"]}
    lists(dialog, unsure | {"Will be undone only if that has not happened": ["lock in s0"]})
    press(page, "Cancel the run")
    press(page, "Close")
    expect(card.get_by_role("radio", checked=True)).to_have_count(0)
    choose(page, "It happened")
    lists(card, {"Will not be undone": paid})
    choose(page, "It did not happen")
    expect(card).to_contain_text("will not run again")
    lists(card, {"Will be undone": ["lock in s0"]})
    press(page, "Record that it did not happen")
    lists(dialog, {"Undone": ["lock in s0"]})
    expect(dialog).to_contain_text("Cancelled")


def approval(page):
    def approve(run_id):
        command(page, f"runs/{run_id}/resolve", {"answer": "approve", "reason": "Agreed"})

    sent = []
    page.on("request", lambda it: it.method == "POST" and sent.append(it.url))
    refusal = page.get_by_role("alert").filter(has_text="Too late")
    start(page, id=1)
    go(page, "Inbox")
    page.get_by_label("Reason").fill("Far too much")
    page.get_by_label("Reason").press("Enter")
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)
    choose(page, "Approve")
    expect(page.locator(".request")).to_contain_text("This call cannot be undone")
    assert sent == []

    # The colleague's answer arrives while this one is on its way.
    page.route("**/resolve*", lambda route: (approve("w:1"), route.fallback()), times=1)
    choose(page, "Reject")
    press(page, "Reject the call")
    expect(refusal).to_contain_text("Approved by kim")
    expect(refusal).to_contain_text("Agreed")
    expect(page.locator("#waiting")).to_be_hidden()
    start(page, id=2)
    expect(page.locator(".items")).to_contain_text("w:2")
    expect(refusal).to_be_visible()
    fits_a_phone(page)

    # This time it arrives before the button is pressed.
    press(page, "Dismiss")
    choose(page, "Reject")
    approve("w:2")
    expect(refusal).to_contain_text("Approved by kim")
    expect(page.get_by_role("button", name="Reject the call")).to_be_disabled()
    assert len(sent) == 1


def groups(page, stranger, manager):
    def sign_in(token):
        page.get_by_label("Token").fill(token)
        press(page, "Sign in")

    card = page.locator(".request")
    sign_in(stranger)
    go(page, "Inbox")
    expect(card.locator("dd")).to_contain_text(["managers", "in 4 h"])
    choose(page, "Approve")
    page.get_by_label("Reason").fill("For my eyes only")
    press(page, "Approve the call")
    expect(card.get_by_role("alert")).to_contain_text("Only managers may answer")
    press(page, "Sign out sam (operator)")
    sign_in(manager)
    expect(page.get_by_label("Reason")).to_have_value("")
    choose(page, "Change the call")
    expect(page.get_by_label("Card")).to_have_value("***")
    page.get_by_label("Amount").fill("9000")
    press(page, "Approve the changed call")
    expect(card.get_by_role("alert")).to_contain_text("5000")
    fits_a_phone(page)
    page.get_by_label("Amount").fill("80")
    press(page, "Approve the changed call")
    expect(page.get_by_text("Nothing waits here")).to_be_visible()
    open_run(page, "w:1")
    press(page, "s0: succeeded")
    expect(page.locator(".timeline")).to_contain_text("Changed and approved by kim")
    go(page, "Agents")
    page.get_by_role("link", name="pay", exact=True).click()
    expect(page.locator("main")).to_contain_text("Every call · managers (4h)")


def long_inbox(page, mended):
    dialog, items = page.get_by_role("dialog"), page.locator(".items")
    go(page, "Inbox")
    expect(page.locator(".heading")).to_contain_text("The oldest 100 of 150 runs")
    chosen = items.get_by_role("button").nth(60)
    run_id = chosen.get_attribute("data-key")
    chosen.click()
    expect(page.locator(".inbox p .id")).to_have_text(run_id)
    page.get_by_label("Reason").fill("Half a thought")
    neighbour = items.locator(f"[data-key='{run_id}'] + button")
    neighbour.focus()
    offset = items.evaluate("list => list.scrollTop")
    last = items.get_by_role("button").last.get_attribute("data-key")
    command(page, f"runs/{last}/cancel", {})
    expect(page.locator(".heading")).to_contain_text("of 149 runs")
    expect(neighbour).to_be_focused()
    assert items.evaluate("list => list.scrollTop") == offset > 0

    page.get_by_role("link", name=run_id, exact=True).click()
    expect(page.get_by_role("slider")).to_be_visible()
    page.go_back()
    expect(items).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Half a thought")
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("Half a thought")
    press(page, "Discard it")
    expect(page.get_by_label("Reason")).to_have_value("")

    page.get_by_role("link", name="Busy").click()
    press(page, "Retry all")
    expect(dialog.get_by_role("radio", name="Retry 149")).to_be_checked()
    open(mended, "w").close()
    command(page, f"runs/{run_id}/cancel", {})
    # One command arrives and its answer is lost.
    page.route("**/resolve*", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Retry them")
    expect(dialog.get_by_role("alert")).to_contain_text("Send again to go on")
    press(page, "Retry them")
    expect(dialog.get_by_role("status")).to_have_text("148 of 149 done, 1 refused")
    dialog.get_by_text("Those that were refused").click()
    expect(dialog.locator("li a")).to_have_text([run_id])
    press(page, "Close")
    expect(page.get_by_text("Nothing waits here")).to_be_visible()


def labels(page):
    dialog, rows = page.get_by_role("dialog"), page.locator("tbody tr")
    for run, site in enumerate(["Oslo, <b>east</b>", "Oslo, <b>east</b>", "Bergen", "Bergen"]):
        start(page, id=run, site=site)
    expect(rows).to_have_count(4)
    expect(page.get_by_role("button", name="Act on these runs")).to_be_hidden()
    open_run(page, "w:0")
    page.get_by_role("link", name="site: Oslo, <b>east</b>").click()
    expect(rows.locator(".id")).to_have_text(["w:1", "w:0"])
    fits_a_phone(page)

    press(page, "Act on these runs")
    expect(dialog).to_contain_text("2 live runs match")
    expect(dialog.get_by_role("radio", checked=True)).to_have_count(0)
    choose(page, "Cancel 2")
    lists(dialog, {"Will not be undone": ["lock in s0 ×2", "pay in s1 ×2"]})
    press(page, "Cancel them")
    expect(dialog.get_by_role("status")).to_have_text("2 of 2 done, 0 refused")
    press(page, "Close")
    expect(rows.locator(".pill")).to_have_text(["Cancelled"] * 2)

    page.get_by_label("Labels").fill("site")
    expect(page.get_by_text("That is not a label yet")).to_be_visible()
    page.get_by_label("Labels").fill("site=Bergen")
    expect(rows.locator(".id")).to_have_text(["w:3", "w:2"])
    press(page, "Act on these runs")
    choose(page, "Signal 2")
    dialog.get_by_label("Name").fill("go")
    press(page, "Signal them")
    expect(rows.filter(has_text="Broken")).to_have_count(2)


main(globals())
