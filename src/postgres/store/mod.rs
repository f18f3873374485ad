//! Runs and jobs shared through PostgreSQL.
