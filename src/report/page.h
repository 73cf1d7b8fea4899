/*
 * page.h
 *		Makes the HTML pages.
 */
#ifndef BACKFILL_PAGE_H
#define BACKFILL_PAGE_H

extern char *page_escape_json(const char *json);
extern char *page_of_backfill(const char *json);
extern char *page_of_overview(const char *json);

#endif
