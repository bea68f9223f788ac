// An independent client: checks a checkpoint, tiles and proofs with Go's sumdb packages.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type input struct {
	Key, Note string
	Tiles     map[string][]byte
	Records   []struct {
		Index int64
		Entry []byte
		Proof tlog.RecordProof
	}
	Earlier []struct {
		Size  int64
		Root  tlog.Hash
		Proof tlog.TreeProof
	}
}

func (in input) Height() int                     { return 8 }
func (in input) SaveTiles([]tlog.Tile, [][]byte) {}
func (in input) ReadTiles(tiles []tlog.Tile) ([][]byte, error) {
	var found [][]byte
	for _, tile := range tiles { // C2SP's paths leave the height out
		found = append(found, in.Tiles[strings.Replace(tile.Path(), "tile/8/", "tile/", 1)])
	}
	return found, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	return value
}

func main() {
	var in input
	must(0, json.NewDecoder(os.Stdin).Decode(&in))
	opened := must(note.Open([]byte(in.Note), note.VerifierList(must(note.NewVerifier(in.Key)))))
	lines := strings.Split(opened.Text, "\n")
	tree := tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
	for _, record := range in.Records {
		leaf := tlog.RecordHash(record.Entry)
		fromTiles := must(tlog.ProveRecord(tree.N, record.Index, tlog.TileHashReader(tree, in)))
		must(0, tlog.CheckRecord(fromTiles, tree.N, tree.Hash, record.Index, leaf))
		must(0, tlog.CheckRecord(record.Proof, tree.N, tree.Hash, record.Index, leaf))
	}
	for _, old := range in.Earlier {
		must(0, tlog.CheckTree(old.Proof, tree.N, tree.Hash, old.Size, old.Root))
	}
	fmt.Println("accepted", len(in.Records), len(in.Earlier))
}
