// NCCL's communicators. Their ranks exchange everything through one file that all of them map.
#pragma once
#include <atomic>
#include <string>

#include "engine.h"

constexpr int MAX_RANKS = 8;
constexpr size_t MAX_PAYLOAD = 256 << 10;  // a larger message takes its time, but moves nothing
constexpr int SLOTS = 8;                   // how many buffered calls a rank can be ahead of a peer
constexpr int NOBODY = -1;

enum Kind { ALL_REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, REDUCE };

// One rank's side of one call.
struct Slot {
  double reached_at;
  int kind, root;
  size_t bytes;
  char data[MAX_PAYLOAD];
};

// The messages from one rank to another. Message n is in slots[n % SLOTS].
struct Mailbox {
  std::atomic<uint64_t> sent, received;
  Slot slots[SLOTS];
};

// One rank's part of the shared file.
struct Member {
  char gpu[320];  // its host's name and its GPU's UUID
  std::atomic<bool> has_joined, has_aborted;
  std::atomic<uint64_t> splits;  // how often it has called ncclCommSplit
  struct {
    int colour, key;
  } split[2];                     // of its last two such calls
  std::atomic<uint64_t> reached;  // how many collectives its device has reached
  Slot slots[SLOTS];              // collective n is in slots[n % SLOTS]
  Mailbox from[MAX_RANKS];
};

// One rank's handle of a communicator.
struct Comm {
  std::string name;
  int file;  // a living rank holds a lock on the byte with its number
  int rank, size;
  Member* members;
  uint64_t launched = 0, finished = 0;  // calls
  double free_at = 0;                   // when its last call ended
  double aborted_at = NOT_YET;
  int awaited = NOBODY;  // a peer that its running call waits for

  Member& me() { return members[rank]; }
};
