//! Superfile tables on Apache Ballista.
