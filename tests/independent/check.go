// Checks an unpruned export or a proof with Go's sumdb packages, which share no code with Restante.
//
//	GO111MODULE=off GOPATH=/usr/share/gocode go run check.go KEYS THRESHOLD DIR|PROOF
//
// It checks the voters' signatures, the tree and the subscribers' signatures, as docs/audit.md gives them.
package main

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type checkpoint struct {
	origin string
	size   int64
	root   tlog.Hash
}

type checker struct {
	keys                note.Verifiers
	threshold           int
	records, signedAcks int
}

func must[T any](value T, err error) T {
	require(err == nil, err)
	return value
}

func require(holds bool, why any) {
	if !holds {
		log.Fatal("refused: ", why)
	}
}

func lines(text string) []string {
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

func (c *checker) open(text []byte) checkpoint {
	signed := must(note.Open(text, c.keys))
	require(len(signed.Sigs) >= c.threshold, "too few signatures")
	body := lines(signed.Text)
	require(len(body) == 3, "not a checkpoint")
	return checkpoint{body[0], must(strconv.ParseInt(body[1], 10, 64)), must(tlog.ParseHash(body[2]))}
}

func (c *checker) record(origin, line string) {
	var record struct {
		Type, Subscription string
		Seqs               [][2]uint64
		Signed             *struct {
			Key, Signature []byte
			Digest         string
		}
	}
	must(0, json.Unmarshal([]byte(line), &record))
	c.records++
	if record.Type != "ack" || record.Signed == nil {
		return
	}
	var ranges []string
	for _, seqs := range record.Seqs {
		if seqs[0] == seqs[1] {
			ranges = append(ranges, fmt.Sprint(seqs[0]))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", seqs[0], seqs[1]))
		}
	}
	signed := record.Signed
	text := fmt.Sprintf("restante-ack@v1\n%s\n%s\n%s\n%s\n", origin, record.Subscription, strings.Join(ranges, ","), signed.Digest)
	require(ed25519.Verify(signed.Key[1:], []byte(text), signed.Signature), "a subscriber's signature is wrong")
	c.signedAcks++
}

func (c *checker) export(dir string) {
	signed := c.open(must(os.ReadFile(filepath.Join(dir, "checkpoint"))))
	records := lines(string(must(os.ReadFile(filepath.Join(dir, "records.jsonl")))))
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for index, line := range records {
		stored = append(stored, must(tlog.StoredHashes(int64(index), []byte(line), reader))...)
		c.record(signed.origin, line)
	}
	require(int64(len(records)) == signed.size, "the size is wrong")
	require(must(tlog.TreeHash(signed.size, reader)) == signed.root, "the root is wrong")
}

func (c *checker) proof(file string) {
	var proof struct {
		Records []struct {
			Record    string
			TlogProof string `json:"tlog_proof"`
		}
	}
	must(0, json.Unmarshal(must(os.ReadFile(file)), &proof))
	for _, entry := range proof.Records {
		head, text, _ := strings.Cut(entry.TlogProof, "\n\n")
		signed, fields := c.open([]byte(text)), lines(head)
		require(len(fields) >= 2 && fields[0] == "c2sp.org/tlog-proof@v1", "not a tlog-proof")
		index := must(strconv.ParseInt(strings.TrimPrefix(fields[1], "index "), 10, 64))
		var path tlog.RecordProof
		for _, hash := range fields[2:] {
			path = append(path, must(tlog.ParseHash(hash)))
		}
		must(0, tlog.CheckRecord(path, signed.size, signed.root, index, tlog.RecordHash([]byte(entry.Record))))
		c.record(signed.origin, entry.Record)
	}
}

func main() {
	require(len(os.Args) == 4, "usage: check KEYS THRESHOLD DIR|PROOF")
	var keys []note.Verifier
	for _, line := range lines(string(must(os.ReadFile(os.Args[1])))) {
		if key, _, _ := strings.Cut(line, "#"); strings.TrimSpace(key) != "" {
			keys = append(keys, must(note.NewVerifier(strings.TrimSpace(key))))
		}
	}
	c := checker{keys: note.VerifierList(keys...), threshold: must(strconv.Atoi(os.Args[2]))}
	if must(os.Stat(os.Args[3])).IsDir() {
		c.export(os.Args[3])
	} else {
		c.proof(os.Args[3])
	}
	fmt.Printf("{\"records\":%d,\"signed_acks\":%d}\n", c.records, c.signedAcks)
}
