//! Units of work on PostgreSQL.
