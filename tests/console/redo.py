"""Redoing runs from the console."""

from browser import fits_a_phone, main, press
from playwright.sync_api import expect


def preview_and_start(page):
    page.get_by_role("link", name="Redo", exact=True).click()
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("0 of 2 runs would be redone")
    page.get_by_label("What has changed").select_option("judge")
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("2 of 2 runs would be redone")
    expect(page.get_by_role("row").filter(has_text="Made again")).to_have_text("Made again200")
    fits_a_phone(page)
    press(page, "Redo them")
    job = page.get_by_role("row").filter(has_text="2 redone of 2 examined")
    expect(job).to_contain_text("Done")
    fits_a_phone(page)

    job.get_by_role("link").click()
    page.get_by_role("link", name="w:1~2").click()
    expect(page.locator("dl").first).to_contain_text("Redo of")
    page.get_by_role("link", name="w:1", exact=True).click()
    expect(page.locator("dl").first).to_contain_text("Redone asw:1~2")


main(globals())
