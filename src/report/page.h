/*
 * page.h
 *		Puts the HTML report together.
 */
#ifndef BACKFILL_PAGE_H
#define BACKFILL_PAGE_H

extern char *page_escape_json(const char *json);
extern char *page_assemble(const char *json);

#endif
