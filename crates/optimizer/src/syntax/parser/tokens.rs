//! Tokens, nested by their brackets.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Clone)]
pub(super) enum Piece {
    Token(TokenWithSpan),
    Group {
        open: TokenWithSpan,
        inside: Vec<Piece>,
        close: TokenWithSpan,
    },
}

/// `None` if the brackets do not pair up.
pub(super) fn nest(tokens: Vec<TokenWithSpan>) -> Option<Vec<Piece>> {
    let mut outer = Vec::new();
    let mut pieces = Vec::new();
    for token in tokens {
        match token.token {
            Token::Whitespace(_) => {}
            Token::LParen | Token::LBracket | Token::LBrace => {
                outer.push((std::mem::take(&mut pieces), token))
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                let (before, open) = outer.pop()?;
                let inside = std::mem::replace(&mut pieces, before);
                let close = token;
                pieces.push(Piece::Group {
                    open,
                    inside,
                    close,
                });
            }
            _ => pieces.push(Piece::Token(token)),
        }
    }
    outer.is_empty().then_some(pieces)
}

pub(super) fn flatten(pieces: Vec<Piece>) -> Vec<TokenWithSpan> {
    let tokens = |piece| match piece {
        Piece::Token(token) => vec![token],
        Piece::Group {
            open,
            inside,
            close,
        } => [vec![open], flatten(inside), vec![close]].concat(),
    };
    pieces.into_iter().flat_map(tokens).collect()
}

impl Piece {
    pub(super) fn is(&self, token: &Token) -> bool {
        matches!(self, Self::Token(own) if own == token)
    }

    pub(super) fn keyword(&self) -> Keyword {
        match self {
            Self::Token(TokenWithSpan {
                token: Token::Word(word),
                ..
            }) => word.keyword,
            _ => Keyword::NoKeyword,
        }
    }

    /// What is in it, if it is in parentheses.
    pub(super) fn inside(&self) -> Option<&[Piece]> {
        match self {
            Self::Group { open, inside, .. } if *open == Token::LParen => Some(inside),
            _ => None,
        }
    }
}

pub(super) fn sign(token: Token) -> Vec<Piece> {
    vec![Piece::Token(TokenWithSpan::wrap(token))]
}

/// Keywords or plain names, with spaces between them.
pub(super) fn words(text: &str) -> Vec<Piece> {
    let word = |word| sign(Token::make_word(word, None));
    text.split(' ').flat_map(word).collect()
}

pub(super) fn parenthesized(inside: Vec<Piece>) -> Vec<Piece> {
    let [open, close] = [Token::LParen, Token::RParen].map(TokenWithSpan::wrap);
    vec![Piece::Group {
        open,
        inside,
        close,
    }]
}

/// The pieces before the first of these keywords or a semicolon, and the rest.
pub(super) fn until<'a>(pieces: &'a [Piece], ends: &[Keyword]) -> (&'a [Piece], &'a [Piece]) {
    let is_end = |piece: &Piece| ends.contains(&piece.keyword()) || piece.is(&Token::SemiColon);
    pieces.split_at(pieces.iter().position(is_end).unwrap_or(pieces.len()))
}

/// What follows these keywords, if `pieces` starts with them.
pub(super) fn after<'a>(pieces: &'a [Piece], start: &[Keyword]) -> Option<&'a [Piece]> {
    let (first, rest) = pieces.split_at_checked(start.len())?;
    let is_there = first.iter().map(Piece::keyword).eq(start.iter().copied());
    is_there.then_some(rest)
}
