// Lets tsc check pi_peer.mjs without installing the peer.
declare module "@mariozechner/*";
