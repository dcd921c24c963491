//! Where clients come in. Each protocol translates to one service, which finds the place to serve.

mod native;
