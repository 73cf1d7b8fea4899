/*
 * precedence.h
 *		Which asset of which run must go before which, judged by their reach.
 *
 * Nothing here reads our tables or knows what has finished.
 */
#ifndef BACKFILL_PRECEDENCE_H
#define BACKFILL_PRECEDENCE_H

#include "queue/definition.h"

/* Why an asset may have to follow another, or itself in earlier runs. */
typedef struct Link
{
	Asset *leader;
	bool is_upstream; /* directly or not */
	bool is_refill;   /* the leader fills a staging table, of which each run reads only its own */
	bool by_extent;   /* their extents may meet */
	bool by_time;     /* what the follower reads of the leader is known only as a span of time */
} Link;

/* One asset of one run. */
typedef struct Part
{
	const Definition *definition;
	Asset *asset;
	Slice slice;
	bool is_owners_session; /* the current user and settings are already those of the asset */
	Extent *extent;         /* NULL until it is needed */
	Slice hidden_span;      /* likewise: what it reads of an upstream whose writes are unknown */
} Part;

/* An asset's reach as text, read as the owner. NULL if that fails, as for a locked table. */
extern char *precedence_read_reach(const Definition *definition, Asset *asset);

/* Give an asset the reach with this text. Call precedence_prepare after the last. */
extern void precedence_set_reach(const Definition *definition, Asset *asset, const char *text);
extern void precedence_prepare(Definition *definition);

/* A list of Link, the last leader first. Excluded assets have none and are in none. */
extern List *precedence_links(const Definition *definition, Asset *follower);

extern const Extent *precedence_extent(Part *part);

/* Whole runs take turns, so that none can wait for a later one. */
extern bool precedence_is_by_run(const Definition *definition);

/* Have a part, whose extent is known, stand for the same asset in one more run. */
extern void precedence_widen(Part *cover, Part *more);

/* The span outside which no run of the leader meets the follower. Only these sides are needed. */
extern Slice precedence_span(Part *follower, const Link *link, bool before, bool after);

/* A part's own interval, widened by its reads_back and reads_ahead. */
extern Slice precedence_declared_span(const Part *part);

/* The time that a part reads of an upstream which writes these tables; NIL if they are unknown. */
extern Slice precedence_time_read(Part *part, const List *tables);

typedef struct Meeting
{
	bool meets;
	bool reads;        /* the follower reads what the leader writes */
	const char *table; /* NULL if it is by time */
} Meeting;

/* "leader" is the link's leader in some run. */
extern Meeting precedence_meeting(Part *follower, const Link *link, Part *leader);

#endif
